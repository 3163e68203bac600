from collections import Counter

import numpy as np
from grouping_support import create_photo_rows, create_vector_store, rows_to_catalog
from hypothesis import given
from hypothesis import strategies as st

from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.highlights import (
    NEAR_DUPLICATE,
    rank_highlights,
    select_candidates,
    select_highlights,
)


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_select_highlights_starts_with_cover_and_balances_importance_and_variety():
    # The cover, a near duplicate, a similar photo, another subject, and a photo of a receipt.
    embeddings = normalize_rows(
        np.array([[1, 0, 0], [1, 0.1, 0], [1, 0, 0.6], [1, 1.5, 0], [0, 0, -1]])
    )
    assert select_highlights(np.array([1, 0.99, 0.9, 0.5, 1e-6]), embeddings, 5) == [0, 3, 2]


def test_select_highlights_returns_one_of_identical_photos():
    assert select_highlights(np.ones(9), normalize_rows(np.ones((9, 4))), 3) == [0]


@given(st.integers(0, 999), st.integers(1, 60))
def test_select_highlights_excludes_near_duplicates(seed, photos):
    random = np.random.default_rng(seed)
    embeddings, importance = (
        normalize_rows(random.normal(1, 0.5, (photos, 5))),
        random.uniform(0.1, 1, photos),
    )
    selected_rows = select_highlights(importance, embeddings, 8)
    assert selected_rows[0] == importance.argmax()
    assert all(
        embeddings[a] @ embeddings[b] < NEAR_DUPLICATE
        for n, a in enumerate(selected_rows)
        for b in selected_rows[:n]
    )
    if len(selected_rows) < 8:
        assert (embeddings @ embeddings[selected_rows].T).max(axis=1).min() >= NEAR_DUPLICATE


def test_select_candidates_covers_whole_album():
    rows = select_candidates(np.linspace(0, 1, 10_000))
    assert rows.tolist() == list(range(19, 10_000, 20))


def test_highlight_count_depends_on_album_size(tmp_path):
    counts = {1: 1, 2: 1, 16: 4, 100: 10, 3000: 30}
    photos = [photo for size in counts for photo in create_photo_rows(None, size, str(size))]
    albums, random = AlbumIndex.from_catalog(rows_to_catalog(photos)), np.random.default_rng(0)
    vectors, importance = (
        normalize_rows(random.normal(size=(len(photos), 16))),
        random.random(len(photos)),
    )
    store = create_vector_store(tmp_path, dict(zip(albums.hashes, vectors, strict=True)))
    ranks = rank_highlights(albums, importance, store)
    assert Counter(map(int, albums.photos["album"].filter(ranks > 0).to_pylist())) == counts
    rows = np.flatnonzero(albums.photos["album"].to_numpy() == "100")
    assert ranks[rows[select_highlights(importance[rows], vectors[rows], 10)]].tolist() == list(
        range(1, 11)
    )
