"""Write a labelled data set as embeddings alone, to be shared without its photos."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from albumevents.features.backbone import Backbone
from albumevents.features.store import FeatureStore, matrix_to_arrow
from albumevents.library.catalog.hidden import resolve_hidden_reasons
from albumevents.library.datasets.embedded import BACKBONE_KEY, FORMAT_KEY, REVISION_KEY
from albumevents.library.datasets.labelled import EMBEDDING_ALBUMS_CSV, EMBEDDINGS
from albumevents.library.labels import SEPARATOR
from albumevents.recognition.album_index import AlbumIndex
from albumevents.storage.migrations import EMBEDDING_DATASET_FORMAT
from albumevents.storage.spreadsheet import write_rows
from albumevents.storage.tables import write_table


def write_embeddings(
    output_directory: Path,
    catalog: pa.Table,
    labels: pa.Table,
    importance: pa.Table,
    backbone: Backbone,
    *,
    failed: Collection[str],
    store: Path,
    hidden_overrides: Sequence[tuple[str, bool]] = (),
) -> str:
    """Write the visible photos as a data set of embeddings, and return a summary line.

    Albums, photos and owners are replaced by sequence numbers. `failed` has the hashes to omit.
    """
    is_visible = resolve_hidden_reasons(catalog, hidden_overrides).is_null()
    albums = AlbumIndex.from_catalog(catalog.filter(is_visible), failed)
    labels_by_album = {row["album"]: row for row in labels.to_pylist()}
    names = _assign_ids("a", albums.names)
    owners = _assign_ids("o", sorted({row["owner"] for row in labels_by_album.values()} - {None}))
    rows = [
        [name, SEPARATOR.join(row["events"]), owners.get(row["owner"]), row["split"]]
        for album, name in names.items()
        for row in [labels_by_album[album]]
    ]
    write_rows(["album", "event", "owner", "split"], rows, output_directory / EMBEDDING_ALBUMS_CSV)

    photos = albums.photos.select(["album", "path"]).to_pylist()
    importance_by_photo = {
        (row["album"], row["path"]): row["importance"] for row in importance.to_pylist()
    }
    vectors = FeatureStore(store, backbone.image_space).read_matrix(albums.hashes)
    columns = {
        "album": [names[photo["album"]] for photo in photos],
        "photo": [name for size in albums.sizes for name in _assign_ids("", range(size)).values()],
        "taken": albums.photos["taken"],
        "importance": pa.array(
            [importance_by_photo.get((p["album"], p["path"])) for p in photos], pa.float64()
        ),
        "embedding": matrix_to_arrow(vectors.astype(np.float16)),
    }
    network = Path(backbone.name).name if Path(backbone.name).is_absolute() else backbone.name
    metadata = {
        FORMAT_KEY: str(EMBEDDING_DATASET_FORMAT.version),
        BACKBONE_KEY: network,
        REVISION_KEY: backbone.revision,
    }
    write_table(
        pa.table(columns), output_directory / EMBEDDINGS, EMBEDDING_DATASET_FORMAT, **metadata
    )
    return (
        f"The embeddings of {len(photos):,} photos in {len(names):,} albums are in "
        f"{output_directory}\n"
    )


def _assign_ids(prefix: str, names: Collection[object]) -> dict[object, str]:
    return {name: f"{prefix}{n:0{len(str(len(names)))}}" for n, name in enumerate(names)}
