"""Finding the occasions within an album. The data is synthetic."""

import numpy as np
import pytest
from synthetic_labels import create_embedding

from albumevents.photo_labels import clustering
from albumevents.photo_labels.clustering import find_occasions


def create_embeddings(kinds, spread=0.4):
    random = np.random.default_rng(0)
    return np.float32([create_embedding(kind, spread, random) for kind in kinds])


def create_missing_times(count):
    return np.full(count, np.nan)


@pytest.mark.parametrize("kinds", ["a", "ab", "aa", "abab", "a" * 40, "abcd" * 3, "a" * 30 + "bb"])
def test_find_occasions_returns_first_row_of_each_subject(kinds):
    occasions = find_occasions(create_embeddings(kinds), create_missing_times(len(kinds)))
    assert occasions.tolist() == [kinds.index(kind) for kind in kinds]


def test_find_occasions_groups_identical_photos():
    assert not find_occasions(create_embeddings("aaa", spread=0), create_missing_times(3)).any()


def test_find_occasions_separates_unrelated_photos_unless_taken_together():
    embeddings = create_embeddings([f"subject {index}" for index in range(8)], spread=0.1)
    assert find_occasions(embeddings, create_missing_times(8)).tolist() == list(range(8))
    assert find_occasions(embeddings, np.arange(8) * 3e6).tolist() == list(range(8))
    assert len(set(find_occasions(embeddings, np.arange(8) * 60.0))) < 8


def test_find_occasions_separates_similar_photos_a_year_apart():
    embeddings = create_embeddings("a" * 12, spread=0.73)
    assert not find_occasions(embeddings, create_missing_times(12)).any()
    seconds = np.repeat([0, 3e7], 6) + np.arange(12)
    assert find_occasions(embeddings, seconds).tolist() == [0] * 6 + [6] * 6


@pytest.mark.parametrize("dated_count", [0, 1, 200, 400])
def test_find_occasions_clusters_large_album_in_blocks(monkeypatch, dated_count):
    sizes, cluster = [], clustering._cluster_photos
    monkeypatch.setattr(clustering, "BLOCK_SIZE", 100)
    monkeypatch.setattr(clustering, "_cluster_photos", lambda s: sizes.append(len(s)) or cluster(s))
    kinds = np.repeat(list("abcdefgh"), 50)
    occasions = find_occasions(
        create_embeddings(kinds),
        np.r_[np.arange(dated_count) * 3600.0, create_missing_times(400 - dated_count)],
    )
    assert max(sizes) <= 100
    assert (kinds[occasions] == kinds).mean() > 0.98
    assert len(set(occasions)) < 32
