"""Generate a synthetic camera roll of any size, and its feature store."""

import hashlib
import io
import struct

import numpy as np
import pyarrow as pa
from PIL import Image

from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.features.thumbnails import ThumbnailExtractor
from albumevents.storage.tables import CATALOG

# The photos that extraction encodes between two shard writes (20 s) on two cores.
SHARD_SIZE = 660
# The density is constant, so a larger library spans more years.
PHOTOS_PER_DAY = 14
LAST_DAY = np.datetime64("2026-01-01", "us")
HOME_COORDINATES = np.array([48.1, 11.6])
MEAN_BURST_SIZE = 6
BASIS_SIZE = 4096


def create_catalog(count):
    """Return a catalog of `count` photos, with the extra columns `number`, `occasion` and `burst`.

    A fifth of the photos belong to no occasion. A fifth of the occasions have a directory. A tenth
    of the other photos have random file names, as shared photos do.
    """
    random = np.random.default_rng(0)
    sizes = np.where(random.random(count) < 0.91, 1, random.lognormal(3.2, 1, count) + 3)
    occasion = np.arange(count).repeat(sizes.astype(int))[:count]
    is_first = np.diff(occasion, prepend=-1) > 0
    gaps = random.exponential(86_400 * count / is_first.sum() / PHOTOS_PER_DAY, count)
    seconds = np.where(is_first, gaps, random.lognormal(3.5, 1.5, count) + 1).cumsum()
    # Wrap at 180 years, so that a million photos still have plausible dates.
    seconds = (seconds - seconds[-1]) % -(180 * 365 * 86_400)
    capture_times = LAST_DAY + seconds.astype("timedelta64[s]")
    offsets = (random.random(count) < 0.1)[:, None] * random.uniform(-8, 8, (count, 2))
    coordinates = (
        HOME_COORDINATES + offsets[occasion] + random.normal(0, 0.002, (count, 2))
    ).round(5)
    is_named = ((sizes > 1) & (random.random(count) < 0.2))[occasion]
    is_shared = ~is_named & (random.random(count) < 0.1)
    coordinates[is_shared] = np.nan

    timestamps = np.datetime_as_string(capture_times, "s").tolist()
    hashes, directories, paths = [], [], []
    for index, (timestamp, position) in enumerate(
        zip(timestamps, coordinates.tolist(), strict=True)
    ):
        hashes.append(
            photo_hash := hashlib.sha256(create_jpeg(index, timestamp, *position)).hexdigest()
        )
        directory = f"Outing {occasion[index]}" if is_named[index] else f"Camera/{timestamp[:7]}"
        directories.append(directory := "Shared" if is_shared[index] else directory)
        paths.append(
            f"{directory}/{photo_hash[:20] if is_shared[index] else f'IMG_{index:07}'}.jpg"
        )
    coordinate_columns = (pa.array(column, from_pandas=True) for column in coordinates.T)
    columns = [
        paths,
        directories,
        hashes,
        capture_times,
        ["exif_original"] * count,
        *coordinate_columns,
    ]
    catalog = pa.table(columns, schema=pa.schema(list(CATALOG)[: len(columns)]))
    burst = (is_first | (random.random(count) < 1 / MEAN_BURST_SIZE)).cumsum()
    for name, values in {"number": np.arange(count), "occasion": occasion, "burst": burst}.items():
        catalog = catalog.append_column(name, pa.array(values))
    return catalog.sort_by("path")


def _create_jpeg_template(has_gps):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "Y" * 19
    if has_gps:
        exif.get_ifd(0x8825).update({1: "N", 2: (77, 0, 0), 3: "E", 4: (88, 0, 0)})
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG", exif=exif, optimize=True)
    return file.getvalue()


JPEG_TEMPLATE, GPS_JPEG_TEMPLATE = _create_jpeg_template(False), _create_jpeg_template(True)


def create_jpeg(index, timestamp, latitude, longitude):
    """Return an 8x8 JPEG with the EXIF values. `index` is appended, to make its hash unique."""
    jpeg = GPS_JPEG_TEMPLATE if latitude and latitude > 0 else JPEG_TEMPLATE
    for placeholder, degrees in (
        ((77, latitude), (88, longitude)) if jpeg is GPS_JPEG_TEMPLATE else ()
    ):
        fraction = struct.pack(">II", round(degrees * 100_000), 100_000)
        jpeg = jpeg.replace(struct.pack(">II", placeholder, 1), fraction)
    return (
        jpeg.replace(b"Y" * 19, timestamp.replace("-", ":").replace("T", " ").encode())
        + b"%d" % index
    )


def write_photos(catalog, root):
    for directory in catalog["album"].unique().to_pylist():
        (root / directory).mkdir(parents=True)
    for photo in catalog.to_pylist():
        metadata = (
            photo["number"],
            photo["taken"].isoformat(),
            photo["latitude"],
            photo["longitude"],
        )
        (root / photo["path"]).write_bytes(create_jpeg(*metadata))


def fill_store(catalog, store, backbone, prompts):
    """Write embeddings that cluster by occasion and burst and partly match `prompts`."""
    random = np.random.default_rng(0)
    basis = random.standard_normal((BASIS_SIZE, prompts.vectors.shape[1]), np.float32)
    # As with a real model, most of an embedding is orthogonal to the text vectors.
    text_subspace = np.linalg.svd(prompts.vectors, full_matrices=False)[2][:200]
    basis -= 0.8 * basis @ text_subspace.T @ text_subspace
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    embeddings = FeatureStore(store, backbone.image_space).create_writer("generated")
    thumbnails = FeatureStore(store, ThumbnailExtractor.space).create_writer("generated")
    for shard in catalog.to_batches(SHARD_SIZE):
        occasion, burst = shard["occasion"].to_numpy(), shard["burst"].to_numpy()
        vectors = (
            0.7 * basis[0] + 0.4 * basis[occasion % BASIS_SIZE] + 0.4 * basis[-burst % BASIS_SIZE]
        )
        vectors += 0.4 * basis[random.integers(BASIS_SIZE, size=len(shard))]
        prompt_indices = np.where(burst % 2, occasion, burst) * 37 % len(prompts.texts)
        vectors += random.uniform(0.06, 0.16, (len(shard), 1)) * prompts.vectors[prompt_indices]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        keys = shard["photo_hash"].to_pylist()
        with embeddings, thumbnails:
            embeddings.add(create_store_table(keys, matrix_to_arrow(vectors.astype(np.float16))))
            thumbnails.add(create_store_table(keys, pa.array([JPEG_TEMPLATE] * len(keys))))
