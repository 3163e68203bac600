"""Import a data set's embeddings into the store, under keys that no photo hash can equal."""

from pathlib import Path

import pyarrow as pa

from albumevents.errors import RESUME_HINT, UserError
from albumevents.features.backbone import Backbone
from albumevents.features.extract import ExtractionResult
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.library.datasets.embedded import read_declared_backbone, read_embeddings


def import_dataset_embeddings(
    catalog: pa.Table, path: Path, backbone: Backbone, *, store: Path
) -> ExtractionResult:
    """Copy the embeddings of the photos in `catalog` from the data set `path` into `store`.

    This replaces extraction. Raises `UserError` if their revision or dimension does not match
    `backbone`, or if the data set has changed since `catalog` was built.
    """
    if (revision := read_declared_backbone(path)[1]) not in (None, backbone.revision):
        raise UserError(
            f"{path} was made with revision {revision} of its backbone, not {backbone.revision}: "
            f"set `backbone_revision={revision}`, or `backbone` to a directory with that network."
        )
    dimension_count = encode_prompts(backbone, ["wedding"]).vectors.shape[1]
    feature_store = FeatureStore(store, backbone.image_space)
    requested_keys = set(catalog["photo_hash"].to_pylist())
    missing_keys = requested_keys - feature_store.locate_keys(requested_keys).keys()
    added_count = len(missing_keys)
    with feature_store.create_writer("given") as writer:
        for keys, vectors in read_embeddings(path) if missing_keys else ():
            if vectors.shape[1] != dimension_count:
                raise UserError(
                    f"The embeddings in {path} have {vectors.shape[1]} dimensions, and those of "
                    f"{backbone.name} have {dimension_count}: set `backbone` to the model that "
                    "computed them."
                )
            if rows_by_key := {key: row for row, key in enumerate(keys) if key in missing_keys}:
                writer.add(
                    create_store_table(
                        list(rows_by_key), matrix_to_arrow(vectors[list(rows_by_key.values())])
                    )
                )
                missing_keys -= rows_by_key.keys()
    if missing_keys:
        raise UserError(f"{path} has changed during the run: {RESUME_HINT}.")
    return ExtractionResult(
        added_count,
        len(requested_keys) - added_count,
        {},
        set(feature_store.locate_keys(requested_keys).values()),
        0,
    )
