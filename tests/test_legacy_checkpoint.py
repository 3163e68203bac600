"""Checkpoints in the format of torch before 1.6, written by torch itself or opcode by opcode."""

import pickle
import struct

import pytest
import torch

from albumevents.features.legacy_checkpoint import MAGIC_NUMBER, load_legacy_checkpoint

HEADER = b"".join(pickle.dumps(value, 2) for value in (MAGIC_NUMBER, 1001, {}))


def save_legacy(value, path):
    torch.save(value, path, _use_new_zipfile_serialization=False)
    return path


def test_load_legacy_checkpoint_restores_dtypes_and_views(tmp_path):
    matrix = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    dtypes = [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
    expected = {str(dtype): (matrix.abs() * 9).to(dtype) for dtype in dtypes} | {
        "matrix": matrix,
        "view": matrix.T[1:, ::2],
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(matrix + 1),
    }
    batch_norm = torch.nn.BatchNorm1d(2).state_dict()  # An OrderedDict with an attribute.
    checkpoint = {"arch": "alexnet", "state_dict": expected, "batch_norm": batch_norm}
    loaded_checkpoint = load_legacy_checkpoint(save_legacy(checkpoint, tmp_path / "model.pth"))
    assert loaded_checkpoint["arch"] == "alexnet"
    torch.testing.assert_close(loaded_checkpoint["state_dict"], expected, rtol=0, atol=0)
    torch.testing.assert_close(loaded_checkpoint["batch_norm"], batch_norm, rtol=0, atol=0)


@pytest.mark.parametrize(
    "tensor_template",
    [b"ctorch.cuda\nFloatTensor\n)R%bb", b"ctorch._utils\n_rebuild_tensor\n%bR"],
    ids=["torch 0.1", "torch 0.2"],
)
def test_load_legacy_checkpoint_reads_python2_cuda_tensors(tmp_path, tensor_template):
    view = b"(U\x012K\x01K\x03t"  # Key "2", offset 1, size 3.
    storage_view = b"(U\x07storagectorch.cuda\nFloatStorage\nU\x011U\x06cuda:0K\x04%btQ" % view
    state = b"(" + storage_view + b"K\x01K\x02\x85K\x01\x85t"  # Offset 1, size (2,), stride (1,).
    checkpoint = b"\x80\x02}U\x04bias" + tensor_template % state + b"s."
    storages = pickle.dumps(["1"], 2) + struct.pack("<q4f", 4, 10, 20, 30, 40)
    (tmp_path / "model.pth").write_bytes(HEADER + checkpoint + storages)
    assert load_legacy_checkpoint(tmp_path / "model.pth")["bias"].tolist() == [30, 40]


class Payload:
    """Creates `marker_path` when an unrestricted unpickler loads it."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


@pytest.mark.parametrize("pickle_index", range(5))
def test_load_legacy_checkpoint_rejects_code_in_every_pickle(tmp_path, pickle_index):
    values = [MAGIC_NUMBER, 1001, {}, {}, []]
    values[pickle_index] = Payload(tmp_path / "executed")
    (tmp_path / "model.pth").write_bytes(b"".join(pickle.dumps(value, 2) for value in values))
    with pytest.raises(pickle.UnpicklingError, match="open, which is not tensor data"):
        load_legacy_checkpoint(tmp_path / "model.pth")
    assert not (tmp_path / "executed").exists()


def test_load_legacy_checkpoint_rejects_truncated_and_foreign_files(tmp_path):
    path = save_legacy({"weight": torch.ones(100)}, tmp_path / "model.pth")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(pickle.UnpicklingError, match="truncated"):
        load_legacy_checkpoint(path)
    path.write_bytes(pickle.dumps({"weight": 1}))
    with pytest.raises(pickle.UnpicklingError, match="not a torch checkpoint"):
        load_legacy_checkpoint(path)
