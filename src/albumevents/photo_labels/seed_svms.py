"""The paper's seed classifiers: linear SVMs on the embedding, each class against the rest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from albumevents.errors import UserError
from albumevents.features.backbone import Backbone
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_catalog
from albumevents.features.store import FeatureStore
from albumevents.library.catalog.scan import scan_dataset
from albumevents.library.datasets.photo_labels import read_examples, validate_class_count
from albumevents.recognition.models.fitting import (
    fit_linear_svm,
    fit_temperature,
    select_most_accurate,
)
from albumevents.storage.arrays import Floats, Mask, Tree, normalize_vectors, softmax

COSTS = (0.3, 1.0, 3.0)
FOLDS = 3
# A class's range extends this far beyond its farthest example, and at least to this cosine.
RANGE_MARGIN, MAX_RANGE_COSINE = 0.03, 0.75
# The examples kept per class for comparison. They are sorted by hash, so the sample is random.
MAX_STORED_EXAMPLES = 500
Examples = list[tuple[str, list[str]]]
"""Each photo's hash and labels."""


def train_seed_svms(
    sources: Mapping[str, Path],
    truth: pa.Table | None,
    backbone: Backbone,
    *,
    store: Path,
    cache: Path,
    threads: int,
    device: str,
) -> Tree:
    """Train SVMs by field: on its examples in `sources`, or else on the training part of `truth`.

    Raise `UserError` if there are no examples, or a field's are all of one class.
    """
    examples: dict[str, Examples] = {}
    for row in truth.to_pylist() if truth else ():
        if not row["held_out"]:
            examples.setdefault(row["field"], []).append((row["photo_hash"], row["labels"]))
    for field, source in sources.items():
        dataset, labels = read_examples(source, field)
        catalog = scan_dataset(dataset, cache=cache / field, threads=threads).catalog
        failures = extract_catalog(
            catalog,
            dataset.root,
            create_embedding_features([backbone]),
            store=store,
            threads=threads,
            device=device,
        ).failures
        photos = zip(catalog["photo_hash"].to_pylist(), catalog["path"].to_pylist(), strict=True)
        examples[field] = [(key, labels[path]) for key, path in photos if key not in failures]
    if not examples:
        raise UserError(
            "`seeds=svm` needs photo labels in two albums, since one is held out for "
            "testing: label another album in `photo_labels`."
        )

    svms = {}
    for field, field_examples in examples.items():
        validate_class_count(
            (names for _, names in field_examples), "Training the seed classifiers", field
        )
        hashes, names = zip(*sorted(field_examples), strict=True)
        embeddings = FeatureStore(store, backbone.image_space).read_vectors(hashes)
        with threadpool_limits(1):  # More threads would round differently on other `--cores`.
            svms[field] = fit_seed_svms(embeddings, names, keep_examples=field in sources)
    return svms


def fit_seed_svms(
    embeddings: Floats, labels: Sequence[list[str]], *, keep_examples: bool = False
) -> Tree:
    """Fit one SVM for each class and a last for `none`, cross-validating cost and temperature."""
    classes = sorted({name for names in labels for name in names})
    members: Mask = np.array(
        [[*(class_name in names for class_name in classes), not names] for names in labels]
    )
    centre = embeddings.mean(axis=0)
    rms_norm = np.sqrt(np.square(embeddings - centre).sum(axis=1).mean()) or 1
    inputs = (embeddings - centre) / rms_norm

    fold_ids = np.empty(len(inputs), int)
    fold_ids[members.argmax(axis=1).argsort(kind="stable")] = np.arange(len(inputs)) % FOLDS
    margins = np.empty((len(COSTS), *members.shape))
    for is_held_out in (fold_ids == fold for fold in np.unique(fold_ids)):
        for values, cost in zip(margins, COSTS, strict=True):
            weights = fit_linear_svm(inputs[~is_held_out], members[~is_held_out], cost)
            values[is_held_out] = inputs[is_held_out] @ weights[:-1] + weights[-1]
    temperatures = np.array([fit_temperature(values, members) for values in margins])
    best = select_most_accurate(softmax(margins / temperatures[:, None, None]), members)

    weights = fit_linear_svm(inputs, members, COSTS[best])
    weights[:-1] /= rms_norm
    weights[-1] -= centre @ weights[:-1]
    examples = [embeddings[values][:MAX_STORED_EXAMPLES] for values in members.T]
    return {
        **({"examples": examples} if keep_examples else {}),
        "classes": classes,
        "weights": weights.astype(np.float32),
        **_compute_class_ranges(embeddings, members[:, :-1]),
        "temperature": float(temperatures[best]),
        "cost": COSTS[best],
    }


def _compute_class_ranges(embeddings: Floats, members: Mask) -> Tree:
    """Return each class's centre, and the lowest cosine to it that a member may have.

    An SVM alone would classify a photo however dissimilar it is to every example.
    """
    sums = members.T @ embeddings
    min_cosines = []
    for total, is_member in zip(sums, members.T, strict=True):
        leave_one_out_sums = (
            total - embeddings[is_member] if is_member.sum() > 1 else embeddings[is_member]
        )
        cosines = np.vecdot(embeddings[is_member], leave_one_out_sums) / np.linalg.norm(
            leave_one_out_sums, axis=1
        )
        min_cosines.append(min(cosines.min() - RANGE_MARGIN, MAX_RANGE_COSINE))
    return {"centres": normalize_vectors(sums), "reach": np.array(min_cosines)}
