import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import create_image, save_image, save_truncated_jpeg

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UnreadablePhotoError
from albumevents.features import preparation
from albumevents.features.catalog_encoding import select_shard_rows
from albumevents.features.extract import extract_catalog, extract_features
from albumevents.features.store import FeatureSpace, FeatureStore, matrix_to_arrow
from albumevents.features.thumbnails import THUMBNAIL_FEATURE
from albumevents.library.catalog import file_reader
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.formats import images
from albumevents.storage.files import compute_content_hash, compute_file_hash


class WidthExtractor:
    """An extractor that stores each photo's width, so its expected values are known."""

    runtime, decode_side, input_shape = "test", 500, None

    def __init__(self, name="width"):
        self.space = FeatureSpace(name, {})
        self.encoded_values = []

    def prepare(self, photo):
        return photo.get_image().width

    def encode(self, prepared_inputs):
        self.encoded_values += prepared_inputs
        return matrix_to_arrow(np.array(prepared_inputs, np.float32)[:, None])


class SharedMemoryWidthExtractor(WidthExtractor):
    """A `WidthExtractor` whose inputs pass through shared memory."""

    input_shape = (2,)

    def prepare(self, photo):
        return np.full(2, super().prepare(photo), np.uint8)

    def encode(self, prepared_inputs):
        return super().encode(prepared_inputs[:, 1].tolist())


class CrashingDecoder(SharedMemoryWidthExtractor):
    def prepare(self, photo):
        if photo.get_image().width == 13:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().prepare(photo)


class ProcessIdExtractor(WidthExtractor):
    def prepare(self, photo):
        return os.getpid()


@pytest.fixture
def enable_workers(monkeypatch):
    monkeypatch.setattr("albumevents.workers.MIN_FILES_FOR_WORKERS", 0)


@pytest.fixture
def photos(tmp_path):
    paths = [
        save_image(create_image(n, (n, 10)), tmp_path / f"photos/{n}.png") for n in range(10, 20)
    ]
    return {compute_file_hash(path): path for path in paths}


def run_extraction(photos, tmp_path, *extractors, batch_size=3):
    features = [
        (extractor.space, lambda _, extractor=extractor: extractor) for extractor in extractors
    ]
    return extract_features(
        photos, features, store=tmp_path, threads=2, device="cpu", batch_size=batch_size
    )


def read_stored_values(tmp_path, feature, keys):
    return FeatureStore(tmp_path, feature.space).read_vectors(list(keys))[:, 0].tolist()


def test_extraction_decodes_once_and_computes_only_missing_values(photos, tmp_path, monkeypatch):
    first, second = WidthExtractor("first"), WidthExtractor("second")
    run_extraction(dict(list(photos.items())[:6]), tmp_path, first)
    decodes, decode = [], preparation.decode_image
    monkeypatch.setattr(
        preparation, "decode_image", lambda *args: decodes.append(1) or decode(*args)
    )
    run_extraction(photos, tmp_path, first, second)
    assert len(decodes) == 10
    for feature in (first, second):
        assert (
            sorted(feature.encoded_values)
            == read_stored_values(tmp_path, feature, photos)
            == list(range(10, 20))
        )


def test_extract_catalog_follows_order_and_encodes_duplicates_once(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("albumevents.features.extract.MAX_UNORDERED_PHOTOS", 0)
    run_extraction(dict(list(photos.items())[:2]), tmp_path, WidthExtractor())
    rows = [{"photo_hash": key, "path": path.name} for key, path in photos.items()]
    order = SimpleNamespace(rows=np.array([10, 9, 1, 8, 7, 2, 3, 0, 4, 5, 6]), format_advice=print)
    result = extract_catalog(
        pa.Table.from_pylist([*rows, rows[4]]),
        tmp_path / "photos",
        [((width := WidthExtractor()).space, lambda _: width)],
        store=tmp_path,
        threads=1,
        device="cpu",
        find_order=lambda: order,
    )
    assert width.encoded_values == [14, 19, 18, 17, 12, 13, 15, 16]
    assert (result.encoded, result.reused, len(result.shards)) == (8, 2, 2)


def test_extraction_loads_no_model_if_all_features_are_stored(photos, tmp_path):
    run_extraction(photos, tmp_path, WidthExtractor())
    unloadable_feature = (WidthExtractor().space, lambda _: pytest.fail("the model was loaded"))
    result = extract_features(photos, [unloadable_feature], store=tmp_path, threads=1)
    assert (result.encoded, result.reused) == (0, 10)


def test_extraction_reports_unreadable_photos_and_stores_the_others(photos, tmp_path):
    class RejectingExtractor(WidthExtractor):
        def encode(self, prepared_inputs):
            if 15 in prepared_inputs:
                raise UnreadablePhotoError("refused late")
            return super().encode(prepared_inputs)

    keys = list(photos)
    save_image(create_image(99), photos[keys[1]])
    photos[keys[2]].unlink()
    truncated_path = save_truncated_jpeg(tmp_path / "photos/cut.jpg")
    result = run_extraction(
        {**photos, compute_file_hash(truncated_path): truncated_path},
        tmp_path,
        RejectingExtractor(),
    )
    reasons = {key: str(error) for key, error in result.failures.items()}
    assert "truncated" in reasons.pop(compute_file_hash(truncated_path))
    assert reasons == {
        keys[1]: "changed during the run",
        keys[2]: "cannot be read: No such file or directory",
        keys[5]: "refused late",
    }
    assert result.has_transient_failures
    readable_keys = [key for key in keys if key not in reasons]
    assert FeatureStore(tmp_path, WidthExtractor().space).locate_keys(set(keys)).keys() == set(
        readable_keys
    )
    assert read_stored_values(tmp_path, WidthExtractor(), readable_keys) == [
        10,
        13,
        14,
        16,
        17,
        18,
        19,
    ]


def test_model_error_keeps_the_earlier_batches(photos, tmp_path):
    class FailingExtractor(WidthExtractor):
        def encode(self, prepared_inputs):
            if 19 in prepared_inputs:
                raise RuntimeError("crash")
            return super().encode(prepared_inputs)

    with pytest.raises(RuntimeError, match="crash"):
        run_extraction(photos, tmp_path, FailingExtractor(), batch_size=1)
    assert run_extraction(photos, tmp_path, WidthExtractor()).encoded == 1


def test_decoding_overlaps_with_encoding(photos, tmp_path):
    encoding, overlap_event = threading.Event(), threading.Event()

    class BlockingExtractor(WidthExtractor):
        def prepare(self, photo):
            if photo.get_image().width == 13 and encoding.wait(10):
                overlap_event.set()
            return super().prepare(photo)

        def encode(self, prepared_inputs):
            encoding.set()
            assert overlap_event.wait(10)
            return super().encode(prepared_inputs)

    assert run_extraction(photos, tmp_path, BlockingExtractor()).encoded == 10


@pytest.mark.slow
def test_workers_fill_shared_batches_around_bad_and_stored_photos(photos, tmp_path, enable_workers):
    keys, shared, process_ids = (
        list(photos),
        SharedMemoryWidthExtractor(),
        ProcessIdExtractor("process"),
    )
    run_extraction({key: photos[key] for key in keys[::3]}, tmp_path, SharedMemoryWidthExtractor())
    photos[keys[4]].unlink()
    result = run_extraction(photos, tmp_path, shared, process_ids)
    assert result.failure_reasons == {keys.pop(4): "cannot be read: No such file or directory"}
    assert sorted(shared.encoded_values) == [11, 12, 15, 17, 18]
    assert read_stored_values(tmp_path, shared, keys) == [10, 11, 12, 13, 15, 16, 17, 18, 19]
    assert len(set(process_ids.encoded_values) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, process_ids.encoded_values))


@pytest.mark.slow
def test_photo_that_kills_its_worker_is_skipped_alone_in_every_run(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("albumevents.workers.MIN_FILES_FOR_WORKERS", len(photos))
    keys = list(photos)
    expected_reasons = {keys.pop(3): "cannot be decoded: the decoder ended with signal 9"}
    for _ in range(2):
        result = run_extraction(photos, tmp_path, CrashingDecoder())
        assert result.failure_reasons == expected_reasons
        assert result.has_transient_failures
    assert read_stored_values(tmp_path, WidthExtractor(), keys) == [10, 11, 12, *range(14, 20)]


@pytest.mark.parametrize("min_age", [0, 3600])
def test_file_is_hashed_again_only_if_its_signature_is_missing_or_stale(
    tmp_path, monkeypatch, min_age
):
    root, cache, hashed_paths = tmp_path / "photos", tmp_path / "cache", []
    paths = [save_image(create_image(seed), root / f"{seed}.bmp") for seed in range(3)]
    monkeypatch.setattr(file_reader, "MIN_SIGNATURE_AGE_SECONDS", min_age)
    catalog, status = scan_directory(root, cache=cache).catalog, paths[1].stat()
    time.sleep(0.02)
    save_image(create_image(9), paths[1])
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (paths[1].stat().st_size, paths[1].stat().st_ino) == (status.st_size, status.st_ino)
    monkeypatch.setattr(
        images,
        "compute_content_hash",
        lambda file: hashed_paths.append(1) or compute_content_hash(file),
    )
    features = [(WidthExtractor().space, lambda _: WidthExtractor())]
    result = extract_catalog(catalog, root, features, store=tmp_path, threads=1, scan_cache=cache)
    assert result.failure_reasons == {catalog["photo_hash"][1].as_py(): "changed during the run"}
    assert len(hashed_paths) == (3 if min_age else 1)


def test_thumbnail_is_made_only_for_a_visible_photo_that_is_decoded_anyway(photos, tmp_path):
    keys = list(photos)
    run_extraction({keys[0]: photos[keys[0]]}, tmp_path, WidthExtractor())
    catalog = pa.table(
        {
            "photo_hash": [*keys[:3], keys[1]],
            "path": [photos[key].name for key in [*keys[:3], keys[1]]],
            "hidden": [None, None, None, "rejected"],
        }
    )
    features = [THUMBNAIL_FEATURE, (WidthExtractor().space, lambda _: WidthExtractor())]
    result = extract_catalog(catalog, tmp_path / "photos", features, store=tmp_path, threads=1)
    assert (result.encoded, result.reused) == (2, 1)
    assert FeatureStore(tmp_path, THUMBNAIL_FEATURE[0]).locate_keys(set(keys)).keys() == {keys[2]}


@given(st.lists(st.binary(min_size=4, max_size=4).map(bytes.hex)), st.integers(1, 5))
def test_select_shard_rows_partitions_catalog_by_hash(hashes, count):
    catalog = pa.table({"photo_hash": hashes, "path": hashes})
    partitions = [
        select_shard_rows(catalog, n, count)["photo_hash"].to_pylist() for n in range(count)
    ]
    assert sorted(key for partition in partitions for key in partition) == sorted(hashes)
    assert sum(len(set(partition)) for partition in partitions) == len(set(hashes))


def test_map_with_prefetch_consumes_at_most_max_pending_items():
    source = iter(range(1000))
    results = map_with_prefetch(str, source, worker_count=2, max_pending=4)
    assert [next(results), next(results)] == ["0", "1"]
    assert next(source) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "forbidden_modules"),
    [
        ("features.embedding", "snakemake pydantic exifread openvino torch"),
        ("features.preparation", "pyarrow pandas av tqdm onnx torch"),
        ("features.torch_runtime", "snakemake pydantic exifread openvino pillow_heif"),
        ("workflow.session", "numpy pyarrow torch"),
    ],
)
def test_module_import_loads_no_forbidden_dependency(module, forbidden_modules):
    code = f"import sys, albumevents.{module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(loaded_modules) & set(forbidden_modules.split())
