"""Experiments with synthetic scores, which need no training."""

import numpy as np
import pyarrow as pa

from albumevents.research.evaluation.experiment import Experiment
from albumevents.research.methods import Methods
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import save_tree, softmax
from albumevents.storage.tables import CATALOG, LABELS, SPLITS

EVENTS = ["=5% & co_", "NA", "run"]
ALBUMS = [f"{index:03}" for index in range(36)]
# Every fifth album has two events, and three albums share an owner.
LABELLED = {
    album: [EVENTS[n % 3], EVENTS[(n + 1) % 3]][: 1 + (n % 5 == 0)]
    for n, album in enumerate(ALBUMS)
}


def create_splits(seed=0):
    order = [*range(6), *np.random.default_rng(seed).permutation(range(6, len(ALBUMS)))]
    parts = dict(zip(order, ["train"] * 14 + ["validation"] * 2 + ["test"] * 20, strict=True))
    rows = [
        {"album": album, "split": parts[n], "group": n // 3, "tags": []}
        | {"events": [] if parts[n] == "test" else events}
        for n, (album, events) in enumerate(LABELLED.items())
    ]
    return pa.Table.from_pylist(rows, SPLITS)


def create_corpus(seed=0):
    photos = [
        {"album": a, "path": f"{a}/{n}.jpg", "photo_hash": a + n} for a in ALBUMS for n in "12"
    ]
    return Corpus.from_tables(pa.Table.from_pylist(photos, CATALOG), create_splits(seed))


def create_experiment(directory, seed):
    """Return an experiment with AvS on three features, and a method without scores."""
    random, albums = np.random.default_rng(seed), create_corpus(seed)
    signal = np.eye(3)[np.arange(len(ALBUMS)) % 3]
    scores = {
        feature: softmax(strength * signal + random.normal(size=signal.shape))
        for strength, feature in enumerate(["scene", "image", "attribute"])
    }
    trees = {
        "baselines": {"AvS": scores},
        "own-sheet-my_guess": {
            "answers": random.integers(3, size=20),
            "scores": np.full((20, 3), np.nan),
        },
    }
    parts = {name: directory / f"{name}.{seed}" for name in trees}
    for name, tree in trees.items():
        save_tree(tree, parts[name])
    labels = pa.Table.from_pylist([{"album": a, "events": e} for a, e in LABELLED.items()], LABELS)
    return Experiment(seed, albums, labels, parts, Methods(["AvS", "/my guess.csv"], "refined"))
