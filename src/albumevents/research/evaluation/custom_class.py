"""Run the method in a user's Python file: a class with `fit` and `predict`."""

import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from albumevents.errors import UserError
from albumevents.features.store import FeatureStore
from albumevents.library.datasets.embedded import KEY_SUFFIX
from albumevents.library.datasets.labelled import TEST
from albumevents.library.formats.images import decode_image, read_verified
from albumevents.library.labels import normalise_label
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import Floats, Tree

MODULE_NAME = "albumevents_own_method"


@dataclass(frozen=True, eq=False)
class MethodAlbum:
    """An album as a user's method sees it: without its name and paths, which may leak the label."""

    embeddings: Floats
    taken: NDArray[np.datetime64]
    latitude: Floats
    longitude: Floats
    events: list[str]
    split: str
    group: int
    _files: list[tuple[Path, str]] = field(repr=False)

    def images(self, side: int = 224) -> Iterator[Image.Image]:
        """Yield the photos upright and in RGB, with at least `side` pixels each way if they have
        them.
        """
        if any(key.endswith(KEY_SUFFIX) for _, key in self._files):
            raise ValueError("a data set of embeddings has no images, so `images()` is unavailable")
        return (decode_image(read_verified(*file), side) for file in self._files)


def run_method_class(
    path: Path, corpus: Corpus, splits: pa.Table, store: FeatureStore, *, root: Path, seed: int
) -> Tree:
    """Fit the class in the Python file `path`, and return its test `answers` and `scores`.

    Raises `UserError` if the class fails or returns an invalid prediction.
    """
    albums, test_indices = (
        _build_albums(corpus, splits, store, root),
        corpus.get_split_indices(TEST),
    )
    predictions = {}
    with _report_user_errors(path):
        _seed_generators(seed)
        method_class = _load_class(path)
        _seed_generators(seed)  # Seed the generators again, as the file may have imported torch.
        method = method_class()
        method.fit([albums[row] for row in corpus.training_indices], seed)
        # In the order of their names, albums often come event by event.
        for row in np.random.default_rng(seed).permutation(test_indices):
            prediction = method.predict(albums[row])
            predictions[row] = (
                dict(prediction.items()) if hasattr(prediction, "items") else prediction
            )
    try:
        return _stack_predictions([predictions[row] for row in test_indices], corpus.events)
    except (ValueError, TypeError) as error:
        raise UserError(f"{path}: `predict` returned an invalid prediction: {error}.") from None


def _build_albums(
    corpus: Corpus, splits: pa.Table, store: FeatureStore, root: Path
) -> list[MethodAlbum]:
    index, events = corpus.albums, {row["album"]: row["events"] for row in splits.to_pylist()}
    vectors, paths = store.read_vectors(index.hashes), index.photos["path"].to_pylist()
    files = [(root / path, key) for path, key in zip(paths, index.hashes, strict=True)]
    metadata = [np.array(index.photos[name]) for name in ("taken", "latitude", "longitude")]
    # Groups are numbered in the order of the albums' names, which often goes event by event.
    groups = np.random.default_rng(0).permutation(corpus.groups.max() + 1)[corpus.groups]
    return [
        MethodAlbum(
            vectors[photo_slice := slice(start, start + size)],
            metadata[0][photo_slice],
            metadata[1][photo_slice],
            metadata[2][photo_slice],
            events[index.names[row]],
            corpus.splits[row],
            int(groups[row]),
            files[photo_slice],
        )
        for row, (start, size) in enumerate(zip(index.starts, index.sizes, strict=True))
    ]


def _load_class(path: Path) -> Any:
    """Execute `path` and return its one method class. An import would write and reuse bytecode."""
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    classes = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == MODULE_NAME
        if hasattr(value, "fit") and hasattr(value, "predict") and value.__name__[0] != "_"
    }
    if len(classes) != 1:
        raise UserError(
            f"{path} must define one class with `fit` and `predict`, and has {len(classes)}. "
            "A class whose name starts with `_` does not count."
        )
    return classes.pop()


def _seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def _report_user_errors(path: Path) -> Iterator[None]:
    """Convert an exception to a `UserError` that names the failing line of `path`."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(
            f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {str(error).rstrip('.')}. "
            "The job's log has the traceback."
        ) from error


def _stack_predictions(predictions: list[object], events: list[str]) -> Tree:
    event_indices = {normalise_label(event): index for index, event in enumerate(events)}
    predicted_indices, scores = [], np.full((len(predictions), len(events)), np.nan)

    def get_event_index(name: object) -> int:
        if not isinstance(name, str):
            type_name = type(name).__name__
            raise TypeError(
                f"expected an event's name, or a dict of scores by name, not {type_name}"
            )
        if normalise_label(name) not in event_indices:
            raise ValueError(f"`{name}` is not one of {', '.join(events)}")
        return event_indices[normalise_label(name)]

    for prediction, row in zip(predictions, scores, strict=True):
        if isinstance(prediction, Mapping):
            row[[get_event_index(name) for name in prediction]] = [
                float(score) for score in prediction.values()
            ]
            if missing_events := [events[index] for index in np.flatnonzero(~np.isfinite(row))]:
                raise ValueError(
                    f"the prediction has no finite score for {', '.join(missing_events)}"
                )
        predicted_indices.append(
            row.argmax() if isinstance(prediction, Mapping) else get_event_index(prediction)
        )
    if len({isinstance(prediction, Mapping) for prediction in predictions}) > 1:
        raise ValueError(
            "scores are required for every album, or for none: got both dicts and event names"
        )
    return {"answers": np.array(predicted_indices, np.intp), "scores": scores}
