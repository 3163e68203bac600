"""Extract the features that a run's settings select."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import RESUME_HINT, UserError
from albumevents.features.appearance import select_appearance_features
from albumevents.features.backbone import Backbone
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import ExtractionOrder, ExtractionResult, Feature, extract_catalog
from albumevents.features.thumbnails import THUMBNAIL_FEATURE
from albumevents.library.catalog.rows import drop_marked_copies, has_hash_in


def encode_photos(
    catalog: pa.Table,
    networks: Mapping[str, Backbone],
    *,
    root: Path,
    cues: Sequence[str],
    thumbnails: bool = False,
    shard: int = 0,
    shards: int = 1,
    store: Path,
    threads: int,
    device: str = "auto",
    batch_size: int | None = None,
    scan_cache: Path | None = None,
    find_order: Callable[[], ExtractionOrder] | None = None,
) -> ExtractionResult:
    """Add the missing features of the photos in job `shard`, of `shards` jobs, to `store`."""
    features = select_features(networks, cues, thumbnails=thumbnails)
    catalog = drop_marked_copies(catalog)
    return extract_catalog(
        select_shard_rows(catalog, shard, shards),
        root,
        features,
        store=store,
        threads=threads,
        device=device,
        batch_size=batch_size,
        scan_cache=scan_cache,
        find_order=find_order,
    )


def select_shard_rows(catalog: pa.Table, shard_index: int, shard_count: int) -> pa.Table:
    """Return the rows of `catalog` for one of `shard_count` jobs. Equal hashes share a job."""
    if shard_count == 1:
        return catalog
    is_selected = (
        int(key.as_py()[:8], 16) % shard_count == shard_index for key in catalog["photo_hash"]
    )
    return catalog.filter(pa.array(is_selected, pa.bool_()))


def encode_additional_features(
    catalog: pa.Table,
    networks: Mapping[str, Backbone],
    *,
    failed: Collection[str],
    root: Path,
    cues: Sequence[str],
    store: Path,
    threads: int,
    device: str = "auto",
    batch_size: int | None = None,
    scan_cache: Path | None = None,
) -> ExtractionResult:
    """Add further features to `store` for every photo whose hash is not in `failed`.

    Later stages need them for all of those photos, so any new failure raises `UserError`.
    """
    catalog = drop_marked_copies(catalog)
    photos = catalog.filter(pc.invert(has_hash_in(catalog, failed))) if failed else catalog
    result = extract_catalog(
        photos,
        root,
        select_features(networks, cues),
        store=store,
        threads=threads,
        device=device,
        batch_size=batch_size,
        scan_cache=scan_cache,
    )
    for photo_hash, reason in result.failure_reasons.items():
        path = root / photos.filter(has_hash_in(photos, [photo_hash]))["path"][0].as_py()
        raise UserError(f"{path} became unreadable during the run ({reason}): {RESUME_HINT}.")
    return result


def select_features(
    networks: Mapping[str, Backbone], cues: Sequence[str], *, thumbnails: bool = False
) -> list[Feature]:
    """Return the features of `networks` and the appearance `cues`, and optionally thumbnails."""
    return [
        *([THUMBNAIL_FEATURE] if thumbnails else []),
        *select_appearance_features(cues),
        *create_embedding_features(networks.values()),
    ]
