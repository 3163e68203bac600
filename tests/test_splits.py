from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from albumevents.errors import UserError
from albumevents.research.training.splits import iter_folds, split_albums
from albumevents.storage.tables import LABELS


def create_split(events, owners=None, given_splits=None, photos=None, seed=0):
    count = len(events)
    names = [f"{index:04}" for index in range(count)]
    columns = [
        names,
        [[str(e)] for e in events],
        given_splits or [None] * count,
        owners or [None] * count,
    ]
    labels = pa.table([*columns, [["tag"]] * count], schema=LABELS)
    pairs = [
        (name, key)
        for name, subset in zip(names, photos or [[n] for n in names], strict=True)
        for key in subset
    ]
    catalog = pa.table(list(zip(*pairs, strict=True)), names=["album", "photo_hash"])
    return split_albums(
        labels, catalog, seed=seed, test_share=0.18, validation_share=0.2
    ).to_pydict()


def test_split_has_paper_proportions_and_no_test_labels():
    events = list("abc") * 55
    result = create_split(events)
    sizes = {"train": 36, "validation": 9, "test": 10}
    expected = {(event, part): size for event in "abc" for part, size in sizes.items()}
    assert Counter(zip(events, result["split"], strict=True)) == expected
    for part, subset, tags in zip(result["split"], result["events"], result["tags"], strict=True):
        assert (part == "test") == (subset == []) == (tags == [])
    assert create_split(events) == result != create_split(events, seed=1)


@given(st.integers(0, 999))
def test_split_keeps_each_owner_in_one_split(seed):
    events = list("abcd") * 30
    owners = np.random.default_rng(seed).integers(50, size=120).astype(str).tolist()
    parts = create_split(events, owners, seed=seed)["split"]
    assert len(set(zip(owners, parts, strict=True))) == len(set(owners))
    assert len(set(zip(events, parts, strict=True))) == 12


@given(st.lists(st.sampled_from("xyz"), min_size=6, max_size=20), st.integers(0, 9))
def test_split_has_every_event_in_every_part_with_few_owners(owners, seed):
    events = [index % 2 for index in range(len(owners))]
    assert len(set(zip(events, create_split(events, owners, seed=seed)["split"], strict=True))) == 6


def test_albums_sharing_most_photos_form_one_group():
    photos = [list("abcd"), list("abcefgh"), list("ghij"), ["k"], ["l"], ["m"]]
    groups = create_split([0, 1] * 3, photos=photos)["group"]
    assert groups[0] == groups[1]
    assert len(set(groups)) == 5


def test_predefined_split_is_kept_and_overlap_is_logged(caplog):
    given_splits = ["train"] * 8 + ["test"] * 2
    parts = create_split([0, 1] * 5, ["me", *"abcdefgh", "me"], given_splits)["split"]
    assert [part == "test" for part in parts] == [False] * 8 + [True] * 2
    assert parts.count("validation") == 2
    assert "1 owners or sets of duplicate albums are in both" in caplog.text


def test_events_with_too_few_albums_are_reported():
    with pytest.raises(UserError, match=r"needs 3 albums.*b \(2\), c \(1\)"):
        create_split(list("aaabbc"))
    with pytest.raises(UserError, match=r"needs 2 training albums.*c \(0\)"):
        create_split(list("aabbc"), given_splits=["train"] * 4 + ["test"])


@given(st.lists(st.integers(0, 6), min_size=6, max_size=30), st.integers(0, 9))
def test_folds_hold_out_each_album_once(groups, seed):
    events = np.arange(len(groups)) % 3
    parts = list(iter_folds(events, np.array(groups), 3, seed))
    assert sorted(row for _, held_out in parts for row in held_out) == list(range(len(groups)))
    assert all(
        len(train_indices) and not set(train_indices) & set(held_out)
        for train_indices, held_out in parts
    )


def test_event_with_only_unreadable_photos_is_reported():
    with pytest.raises(UserError, match="no readable album of c"):
        create_split(list("aaabbbccc"), photos=[*"123456", "", "", ""])


def test_event_with_single_owner_gets_no_test_albums(caplog):
    owners = [*"uvwxyz", "me", "me", "me"]
    parts = create_split(list("aaabbbccc"), owners)["split"]
    assert (parts.count("test"), parts[6:]) == (2, ["train"] * 3)
    assert "would be in both training and test: c." in caplog.text
