"""Photo labels on libraries made to need each part. The data is synthetic."""

from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from synthetic_labels import add_corrections, compute_labels, create_annotation, create_photos

from albumevents.errors import UserError
from albumevents.photo_labels import links

parametrize_propagation = pytest.mark.parametrize("propagation", ["anchored", "paper"])


def create_occasion(event, count=20, **options):
    """Create photos of which two show the event strongly and the others weakly."""
    return [
        *create_photos(2, event, event={event: 0.9}, **options),
        *create_photos(count - 2, event, event={event: 0.1}, **options),
    ]


def test_seeds_label_each_occasion_of_a_mixed_album(tmp_path):
    result = compute_labels(
        create_annotation(tmp_path, create_occasion("party", 30) + create_occasion("hike"))
    )
    assert result["event"] == ["party"] * 30 + ["hike"] * 20
    assert result["label_source"][:30] == ["seed"] * 2 + ["propagated"] * 28
    assert all(0.5 < confidence <= 1 for confidence in result["event_confidence"])


def test_paper_method_propagates_positive_and_negative_seeds(tmp_path):
    library = create_photos(10, "x", event={"party": 0.9}) + create_photos(
        5, "x", event={"party": 0.2}
    )
    library += create_photos(13, "y") + create_photos(2, "y", event={"party": 0.6})
    result = compute_labels(create_annotation(tmp_path, library, neighbours="all"), "paper")
    assert result["event"] == ["party"] * 15 + ["unknown"] * 15
    sources = ["seed"] * 10 + ["propagated"] * 5 + ["seed"] * 13 + ["propagated"] * 2
    assert result["label_source"] == sources


def test_occasion_overrides_one_misclassified_photo(tmp_path):
    library = create_occasion("party") + create_photos(1, "party", event={"wedding": 0.8})
    assert set(compute_labels(create_annotation(tmp_path, library))["event"]) == {"party"}


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("probabilities", [{}, {"party": 0.5}, {"party": 0.98}])
def test_single_occasion_takes_album_event(tmp_path, probabilities, count):
    result = compute_labels(
        create_annotation(
            tmp_path, create_photos(count, "x", event=probabilities), {"a": ("wedding", 0.9)}
        )
    )
    assert result["event"] == ["wedding"] * count
    assert result["event_confidence"] == pytest.approx([0.9] * count, abs=0.01)


def test_album_event_overrides_only_uncertain_occasions(tmp_path):
    library = create_photos(20, "x", event={"party": 0.6}) + create_photos(
        9, "y", event={"hike": 0.99}
    )
    library += create_photos(9, "z", event={"hike": 0.4, "party": 0.3})
    result = compute_labels(create_annotation(tmp_path, library, {"a": ("wedding", 0.9)}))
    assert result["event"] == ["wedding"] * 20 + ["hike"] * 9 + ["wedding"] * 9


def test_photos_take_album_event_propagated_from_corrections(tmp_path):
    library = create_photos(8, "x", event={"party": 0.9}) + create_photos(
        8, "x", "b", event={"party": 0.9}
    )
    result = create_annotation(tmp_path, library, {"a": ("Regatta", 1), "b": ("Regatta", 0.7)})
    after = compute_labels(add_corrections(result, (0, "album", "event", "Regatta")))
    assert after["event"] == ["Regatta"] * 16
    assert after["label_source"] == ["user"] * 8 + ["propagated"] * 8


def test_album_event_does_not_override_example_svms(tmp_path):
    result = create_annotation(tmp_path, create_photos(8, "x", event={"party": 0.9}))
    text = result.scores["event"]
    svm_logits = text.logits[:, [1, 0, 2, 3]]
    events = replace(
        text, logits=svm_logits, svm_margins=svm_logits, logits_without_svms=text.logits
    )
    assert (
        compute_labels(replace(result, scores={**result.scores, "event": events}))["event"]
        == ["hike"] * 8
    )


def test_outlier_photo_gets_low_confidence(tmp_path):
    library = create_photos(20, "x", event={"party": 0.9}) + create_photos(1, "x", spread=1.3)
    result = compute_labels(create_annotation(tmp_path, library))
    assert set(result["event"]) == {"party"}
    assert result["event_confidence"][-1] < 0.5 < 0.9 < min(result["event_confidence"][:-1])


@pytest.mark.parametrize(("propagation", "weak_probability"), [("anchored", 0.03), ("paper", 0.06)])
def test_positive_seeds_do_not_label_dissimilar_photos(tmp_path, propagation, weak_probability):
    library = create_photos(12, "party", event={"party": 0.9})
    library += create_photos(12, "office", event={"party": weak_probability})
    result = compute_labels(create_annotation(tmp_path, library), propagation)
    assert result["event"] == ["party"] * 12 + ["unknown"] * 12


def test_weak_event_labels_partial_occasion_but_not_whole_album(tmp_path):
    weak_probability = create_photos(12, "x", event={"hike": 0.055})
    assert set(compute_labels(create_annotation(tmp_path, weak_probability))["event"]) == {
        "unknown"
    }
    library = weak_probability + create_photos(12, "y", event={"party": 0.9})
    assert (
        compute_labels(create_annotation(tmp_path, library))["event"]
        == ["hike"] * 12 + ["party"] * 12
    )


def test_blank_photo_stays_unknown_within_an_event(tmp_path):
    library = create_occasion("party") + create_photos(1, "party", blank=0.99)
    assert compute_labels(create_annotation(tmp_path, library))["event"][-2:] == [
        "party",
        "unknown",
    ]


def test_time_cue_links_dissimilar_photos(tmp_path):
    def add_times(library, start):
        return [{**p, "taken": start + timedelta(seconds=20 * n)} for n, p in enumerate(library)]

    party_photos = [
        *create_occasion("party", 10),
        *create_photos(1, "odd", spread=1),
        *create_occasion("party", 10),
    ]
    library = add_times(party_photos, datetime(2020, 1, 1)) + add_times(
        create_photos(1, "other"), datetime(2021, 1, 1)
    )
    labels_without_time = compute_labels(create_annotation(tmp_path, library, cues=["embedding"]))[
        "event"
    ]
    labels_with_time = compute_labels(create_annotation(tmp_path, library))["event"]
    assert (labels_without_time[10], labels_with_time[10], labels_with_time[-1]) == (
        "unknown",
        "party",
        "unknown",
    )


@parametrize_propagation
def test_labels_stay_within_their_album(tmp_path, propagation):
    library = create_photos(8, "x", event={"party": 0.9}) + create_photos(
        8, "x", album="b", event={"party": 0.06}
    )
    assert (
        compute_labels(create_annotation(tmp_path, library), propagation)["event"][8:]
        == ["unknown"] * 8
    )


@parametrize_propagation
def test_classifier_labels_are_kept_without_seeds(tmp_path, propagation):
    library = create_photos(4, "x", scene={"coast": 0.6, "forest": 0.1, "kitchen": 0.1})
    library += create_photos(4, "y", scene={"coast": 0.1, "forest": 0.1, "kitchen": 0.1})
    result = compute_labels(create_annotation(tmp_path, library), propagation)
    assert result["scene"] == ["coast"] * 4 + ["none"] * 4
    assert set(result["scene_source"]) == {"classifier"}
    assert set(result["event"]) == {"unknown"}


@parametrize_propagation
@pytest.mark.parametrize("album", ["a", None])
def test_single_and_duplicate_photos_keep_classifier_labels(tmp_path, propagation, album):
    for copies in (1, 30):
        library = create_photos(
            copies, "x", album, content="same", event={"hike": 0.8}, scene={"forest": 0.6}
        )
        result = compute_labels(create_annotation(tmp_path, library), propagation)
        assert (result["event"], result["scene"]) == (["hike"] * copies, ["forest"] * copies)


def test_photo_gets_one_event_and_multiple_scenes(tmp_path):
    library = create_photos(
        3, "x", event={"party": 0.5, "hike": 0.4}, scene={"forest": 0.5, "coast": 0.4}
    )
    result = create_annotation(tmp_path, library)
    assert [compute_labels(result)[name][0] for name in ("event", "scene", "other_scenes")] == [
        "party",
        "forest",
        "coast",
    ]
    margins = np.float32([[0.5, 1.5, -2, -1]] * 3)
    svms = {
        field: replace(field_scores, logits=margins, svm_margins=margins)
        for field, field_scores in result.scores.items()
    }
    paper_labels = compute_labels(replace(result, scores=svms), "paper")
    assert [paper_labels[name][0] for name in ("event", "scene", "other_scenes")] == [
        "hike",
        "forest",
        "coast",
    ]


@parametrize_propagation
def test_labels_are_independent_of_paths_order_and_batches(tmp_path, propagation, monkeypatch):
    library = (
        create_occasion("party")
        + create_occasion("hike")
        + create_occasion("wedding", album="b")
        + create_photos(2, "z", None)
    )
    library = [{**photo, "content": index} for index, photo in enumerate(library)]
    order = np.random.default_rng(0).permutation(len(library))
    first = compute_labels(create_annotation(tmp_path, library), propagation)
    monkeypatch.setattr("albumevents.photo_labels.collections.PHOTO_BATCH_SIZE", 10)
    second = compute_labels(
        create_annotation(tmp_path, [library[index] for index in order]), propagation
    )
    for column in ("event", "label_source", "scene", "event_confidence"):
        assert second[column] == pytest.approx([first[column][index] for index in order], abs=5e-3)


def test_all_pairs_raises_above_album_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(links, "MAX_FOR_ALL_PAIRS", 5)
    with pytest.raises(UserError, match="`big` is over the limit of 5 photos"):
        create_annotation(
            tmp_path, create_photos(2, "x") + create_photos(6, "x", "big"), neighbours="all"
        )


@parametrize_propagation
def test_photo_correction_is_fixed_and_propagates_to_near_duplicates(tmp_path, propagation):
    library = create_occasion("party") + create_photos(10, "x", spread=0.2, event={"hike": 0.4})
    result = create_annotation(tmp_path, library)
    after = compute_labels(add_corrections(result, (20, "photo", "event", "Wedding")), propagation)
    assert (after["event"][20], after["label_source"][20]) == ("wedding", "user")
    assert after["event_confidence"][20] == 1
    assert after["event"][:20] == compute_labels(result, propagation)["event"][:20]
    if propagation == "anchored":
        assert compute_labels(result)["event"][20:] == ["hike"] * 10
        assert after["event"][20:] == ["wedding"] * 10


def test_new_label_propagates_and_warns_of_typo(tmp_path, caplog):
    result = create_annotation(
        tmp_path, create_occasion("party") + create_photos(10, "x", spread=0.2)
    )
    after = compute_labels(add_corrections(result, (25, "photo", "event", "weding")))
    assert after["event"] == ["party"] * 20 + ["weding"] * 10
    assert "Did you mean 'wedding'?" in caplog.text


@pytest.mark.parametrize(
    ("spread", "correction"),
    [
        (0.2, ("event", "none")),
        (0.2, ("event", "hike", True)),
        (0.2, ("scene", "none")),
        (0.2, ("scene", "forest", True)),
        (0.5, ("event", "wedding")),
        (0.5, ("scene", "kitchen")),
    ],
)
def test_photo_correction_leaves_other_photos_unless_it_labels_a_near_duplicate(
    tmp_path, spread, correction
):
    library = create_photos(
        5, "x", spread=spread, event={"hike": 0.4, "party": 0.3}, scene={"forest": 0.6}
    )
    uncorrected = create_annotation(tmp_path, library)
    before, after = (
        compute_labels(uncorrected),
        compute_labels(add_corrections(uncorrected, (0, "photo", *correction))),
    )
    assert after[correction[0]][0] != before[correction[0]][0]
    for column, values in before.items():
        assert after[column][1:] == values[1:]


@pytest.mark.parametrize("count", [6, 18, 60])
def test_unrelated_single_photos_keep_their_top_prediction(tmp_path, count):
    expected = ["party", "hike", "wedding"] * (count // 3)
    library = [
        create_photos(1, f"subject {index}", event={event: 0.9 if index == 0 else 0.02})[0]
        for index, event in enumerate(expected)
    ]
    library += create_photos(1, "desk", event=dict.fromkeys(expected, 1e-5))
    result = compute_labels(create_annotation(tmp_path, library))
    assert result["event"] == [*expected, "unknown"]
    assert max(result["event_confidence"][1:-1]) < 0.1


def test_unrelated_photos_take_the_event_that_their_album_is_named_for(tmp_path):
    library = [create_photos(1, f"subject {index}", event={"hike": 0.1})[0] for index in range(8)]
    assert (
        compute_labels(create_annotation(tmp_path, library, {"a": ("wedding", 0.9)}))["event"]
        == ["wedding"] * 8
    )


def test_one_correction_does_not_override_confident_occasion(tmp_path):
    library = create_photos(15, "x", event={"party": 0.9}) + create_photos(
        25, "x", event={"party": 0.1}
    )
    after = compute_labels(
        add_corrections(create_annotation(tmp_path, library), (39, "photo", "event", "none"))
    )
    assert Counter(after["event"]) == {"party": 39, "unknown": 1}


@parametrize_propagation
def test_denied_label_is_never_assigned(tmp_path, propagation):
    library = create_photos(6, "x", event={"party": 0.7, "hike": 0.25})
    result = create_annotation(tmp_path, library)
    assert (
        compute_labels(add_corrections(result, (0, "photo", "event", "party", True)), propagation)[
            "event"
        ][0]
        != "party"
    )
    album_events = compute_labels(
        add_corrections(result, (0, "album", "event", "party", True)), propagation
    )["event"]
    assert set(album_events) == {"hike" if propagation == "anchored" else "unknown"}


def test_photo_correction_overrides_album_and_earlier_rows(tmp_path):
    after = compute_labels(
        add_corrections(
            create_annotation(tmp_path, create_photos(4, "x") + create_photos(1, "x", "b")),
            (0, "photo", "event", "party"),
            (0, "photo", "event", "wedding"),
            (1, "photo", "event", "hike", True),
            (2, "album", "event", "hike"),
            (3, "photo", "scene", "kitchen"),
            (3, "photo", "scene", "Forest | coast"),
        )
    )
    assert after["event"][0] == "wedding"
    assert after["event"][1] != "hike"
    assert after["event"][2:] == ["hike", "hike", "unknown"]
    assert {after["scene"][3], after["other_scenes"][3]} == {"forest", "coast"}
    assert after["scene_source"][3] == "user"
