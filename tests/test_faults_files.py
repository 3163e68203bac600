"""Faults in single files, where every case can be tried."""

import errno
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from faults import DAMAGE, damage_file, flip_bit, get_disk_fill_code, mount_small_drive
from matplotlib.figure import Figure
from support import create_image, make_library
from test_store import SPACE, add_vectors

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.features.cpu_runtime import load_cpu_engine
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore, HashIndex, create_store_table, matrix_to_arrow
from albumevents.library.listing import list_directory
from albumevents.outputs.sidecars.update import write_tags
from albumevents.pipeline.drives import RequiredDirectories
from albumevents.pipeline.planning import build_run_context
from albumevents.research.demo import draw_demo
from albumevents.research.evaluation.figures import Page, save_figure
from albumevents.research.flickr.state import open_state
from albumevents.storage import partial_files, shards
from albumevents.storage.arrays import save_tree
from albumevents.storage.files import write_json
from albumevents.workflow.failures import find_actionable_cause, format_error


@pytest.mark.slow
def test_flipped_shard_bit_causes_no_wrong_vector_or_permanent_error(tmp_path):
    add_vectors(store := FeatureStore(tmp_path, SPACE), a=[1, 2], b=[3, 4], c=[5, 6])
    (shard,) = shards.list_shards(store.directory)
    data = shard.read_bytes()
    for bit in range(8 * len(data)):
        shard.write_bytes(flip_bit(data, bit))
        try:
            assert store.read_vectors(["a", "b", "c"]).tolist() == [[1, 2], [3, 4], [5, 6]]
        except UserError:
            assert not shard.exists(), bit


def test_shard_without_checksums_in_name_is_read(tmp_path):
    add_vectors(store := FeatureStore(tmp_path, SPACE), a=[1])
    shards.list_shards(store.directory)[0].rename(store.directory / "1700000000-0123abcd.parquet")
    assert store.read_vectors(["a"]).tolist() == [[1]]


@pytest.mark.parametrize("read_errno", [errno.ENOENT, errno.ESTALE, None])
def test_concurrent_runs_can_quarantine_same_shard(tmp_path, monkeypatch, read_errno):
    store = FeatureStore(tmp_path, SPACE)
    add_vectors(store, a=[1])
    add_vectors(store, b=[2])
    first, read_table = store.locate_keys({"a"})["a"], shards.read_table

    def read_after_concurrent_rename(path, columns):
        if path == first:
            first.rename(first.with_suffix(".damaged"))
            raise OSError(read_errno, "gone") if read_errno else OSError("damaged")
        return read_table(path, columns)

    hash_index = HashIndex(pa.chunked_array([["a", "b"]]))
    monkeypatch.setattr(shards, "read_table", read_after_concurrent_rename)
    with pytest.raises(UserError, match="run the same command again"):
        store.find_shards(hash_index, may_be_missing=np.array([False, False]))
    assert len(store.find_shards(hash_index, may_be_missing=np.array([True, False]))) == 1


def test_writer_does_not_recreate_store_on_unmounted_drive(tmp_path):
    store = FeatureStore(tmp_path / "drive/store", SPACE)
    (writer := store.create_writer("x")).add(
        create_store_table(["a"], matrix_to_arrow(np.ones((1, 1))))
    )
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    with pytest.raises(FileNotFoundError):
        writer.flush()
    assert not (tmp_path / "drive").exists()


@pytest.mark.parametrize("name", ["prompts-*/*.parquet", "prompts-*/logit"])
def test_damaged_prompt_cache_is_rebuilt(tmp_path, monkeypatch, tiny_backbone, name):
    def encode_test_prompts():
        prompts = encode_prompts(tiny_backbone, ["a cake"])
        return prompts.vectors.tolist(), prompts.scale, prompts.bias

    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path))
    expected = encode_test_prompts()
    for kind in DAMAGE:
        damage_file(min(tmp_path.glob(name)), kind)
        with suppress(UserError):  # Corrupt vector data fails the run that detects it.
            assert encode_test_prompts() == expected
        assert encode_test_prompts() == expected


@pytest.mark.slow
def test_flipped_weight_in_converted_model_affects_no_feature(tmp_path, monkeypatch, tiny_backbone):
    def embed_test_image():
        runtime = load_cpu_engine(tiny_backbone, 1)
        return runtime.embed(
            tiny_backbone.preprocessing.resize_image(create_image(0))[None]
        ).tolist()

    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path))
    expected = embed_test_image()
    (file,) = tmp_path.glob("models/*.blob")
    data = bytearray(file.read_bytes())
    data[2000:4000] = np.ones(500, np.float32).tobytes()
    file.write_bytes(data)
    assert embed_test_image() == expected


def test_only_stale_temp_files_are_removed(tmp_path):
    code = "from albumevents.storage.partial_files import create_temp_name as f; print(f())"
    stale_temp_name = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    other_host_name, stale_name = (f".{digit * 32}.partial" for digit in "01")
    retained_names = {partial_files.create_temp_name(), other_host_name, ".my.partial"}
    for name in (stale_temp_name, stale_name, *retained_names):
        (tmp_path / name).touch()
    for name in (stale_name, ".my.partial"):
        os.utime(tmp_path / name, (0, 0))
    write_json({}, tmp_path / "new")
    assert {path.name for path in tmp_path.iterdir()} == {"new", *retained_names}


def write_figure(drive, suffix):
    (figure := Figure()).subplots().imshow(create_image(0))
    save_figure([Page(figure, "")], drive / f"figure.{suffix}")


def write_crawl_state(drive):
    with open_state(drive) as state:
        state.put("kind", "subject", "x" * 100_000)


WRITERS = {
    "Arrow": lambda drive: add_vectors(
        FeatureStore(drive, SPACE), a=np.random.default_rng(0).random(9999)
    ),
    "safetensors": lambda drive: save_tree({"a": np.ones(9999)}, drive / "tree"),
    "JPEG": lambda drive: write_figure(drive, "jpg"),
    "PNG": lambda drive: write_figure(drive, "png"),
    "Pillow": draw_demo,
    "SQLite": write_crawl_state,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_full_disk_gives_one_line_error_in_every_writer(tmp_path, write):
    with mount_small_drive(tmp_path, "8k"):
        with pytest.raises((OSError, UserError)) as error_info:
            write(tmp_path)
        assert re.search(
            "No space left|check the disk", format_error(find_actionable_cause(error_info.value))
        )
        assert not list(tmp_path.rglob("*.partial"))


def test_full_disk_during_sidecars_stops_run(tmp_path):
    with mount_small_drive(tmp_path / "two"):
        paths = [photo.path for photo in list_directory(make_library(tmp_path)).photos]
        exec(get_disk_fill_code(tmp_path / "two"))
        with pytest.raises(OSError, match=r"No space left.*\.xmp"):
            write_tags(
                tmp_path, dict.fromkeys(paths, (("albumevents", "Highlight"),)), preview=False
            )


@pytest.mark.parametrize("key", ["results", "store", "crawl_dir"])
def test_unmounted_drive_is_not_written_to(tmp_path, monkeypatch, key):
    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path / "cache"))
    drive = tmp_path / "drive"
    settings = load_settings({"dataset": "flickr22", "results": tmp_path / "out", key: drive / "x"})
    with mount_small_drive(drive):
        build_run_context(settings)
    (drive / "NOT MOUNTED").touch()
    with pytest.raises(UserError, match="drive is not mounted") as error_info:
        build_run_context(settings)
    Path(str(error_info.value).partition("delete ")[2]).unlink()
    build_run_context(settings)


def test_broken_corrections_symlink_is_an_error(tmp_path):
    (tmp_path / "corrections.csv").symlink_to(tmp_path / "drive/corrections.csv")
    with pytest.raises(UserError, match="mount its drive"):
        build_run_context(
            load_settings({"photos": make_library(tmp_path / "p"), "results": tmp_path})
        )


def check_drives(results, root, exclude=()):
    settings = load_settings({"photos": root, "results": results, "exclude": list(exclude)})
    build_run_context(settings).drives.check_and_save(results)


def test_unmounted_photo_drive_is_distinguished_from_empty_directory(tmp_path):
    root, results = make_library(tmp_path / "photos", ["stays", "emptied"]), tmp_path / "out"
    with mount_small_drive(root / "deep/drive"):
        make_library(root / "deep/drive")
        check_drives(results, root)
        for photo in (root / "emptied").iterdir():
            photo.unlink()
        check_drives(results, root)
    (root / "deep/drive/NOT MOUNTED").touch()
    with pytest.raises(UserError, match="deep/drive is missing or empty") as error_info:
        check_drives(results, root)
    Path(str(error_info.value).partition("delete ")[2]).unlink()
    check_drives(results, root)


@pytest.mark.slow
@pytest.mark.parametrize("moves", [False, True])
def test_broken_symlink_stops_run_unless_excluded(tmp_path, moves):
    root, drive = make_library(tmp_path / "photos"), make_library(tmp_path / "drive")
    (root / "linked").symlink_to(drive)
    check_drives(tmp_path / "out", root)
    drive.rename(tmp_path / "away")
    root = root.rename(tmp_path / "moved") if moves else root
    with pytest.raises(UserError, match=f"{root}/linked is missing or empty"):
        check_drives(tmp_path / "out", root)
    check_drives(tmp_path / "out", root, exclude=["linked"])


def test_dataset_with_absolute_paths_passes_drive_check(tmp_path):
    paths = [str(path) for path in make_library(tmp_path / "photos").rglob("*.jpg")]
    for _ in range(2):
        drives = RequiredDirectories.inspect(
            tmp_path / "out", tmp_path / "store", tmp_path / "sheets", paths, []
        )
        drives.check_and_save(tmp_path / "out")
    assert (tmp_path / "out/work/drives.json").exists()
