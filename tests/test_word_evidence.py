"""The owner's words as evidence. The real text tower reads them, over synthetic confidences."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_library

from albumevents.api import label_photos
from albumevents.config import load_settings
from albumevents.features import text_encoder
from albumevents.features.prompts import encode_prompts
from albumevents.pipeline.planning import build_run_context
from albumevents.recognition.album_text import AlbumText
from albumevents.recognition.vocabulary import load_events
from albumevents.recognition.word_evidence import (
    _find_terms,
    apply_word_odds,
    compute_word_odds,
    normalize_text,
)

ALIASES = {name: event["aliases"] for name, event in load_events("everyday").items()}
EVENTS = list(ALIASES)
DINNER = 0.95 * (np.array([EVENTS]) == "meal out")


def compute_odds(backbone, albums):
    return compute_word_odds(
        albums, ALIASES, lambda texts: encode_prompts(backbone, texts).select_vectors(texts)
    )


@pytest.mark.slow
def test_album_text_overrides_prediction_in_any_language_and_is_cached(real_backbone, monkeypatch):
    expected = {
        AlbumText("Xmas 2021"): "christmas",
        AlbumText("Hochzeit Tante Inge"): "wedding",
        AlbumText("2019 Omas 80. Geburtstag"): "birthday",
        AlbumText("運動会2019"): "school event",
        AlbumText("Navidad / misc"): "christmas",
        AlbumText("Navidad / Boda"): "wedding",
        AlbumText("misc", keywords=(("Hochzeit", 0.9), ("Florida", 1.0))): "wedding",
        AlbumText(captions=tuple((f"Xmas {n}", 0.125) for n in range(8))): "christmas",
        AlbumText(captions=(("Hochzeit", 0.02),)): "meal out",
    }
    odds = compute_odds(real_backbone, list(expected))
    assert [EVENTS[n] for n in apply_word_odds(DINNER, odds).argmax(axis=1)] == [*expected.values()]
    monkeypatch.delattr(text_encoder, "get_text_encoder")
    assert (compute_odds(real_backbone, list(expected)) == odds).all()


@pytest.mark.slow
def test_place_names_and_empty_text_leave_probabilities_unchanged(real_backbone):
    names = ["Florida", "misc", "Tante Inge", "India 2019", "2021-03", None]
    odds = compute_odds(real_backbone, [AlbumText(name) for name in names])
    assert (apply_word_odds(DINNER, odds) == DINNER).all()


@pytest.mark.slow
def test_new_texts_are_encoded_without_torch(real_backbone, tmp_path):
    real_backbone.save(tmp_path / "backbone")
    program = """
import sys
import albumevents.recognition.recognise as recognise
recognise.TextClassifier.encode({"Stammtisch": []}, recognise.Backbone.load(sys.argv[1]))
assert "tokenizers" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "backbone"], check=True)


def test_album_names_are_read_only_without_training_or_evaluation(tmp_path):
    albums = [f"{event}/{index}" for event in ("zoo", "party") for index in range(3)]
    directory = make_library(tmp_path / "photos", albums, photos=1)
    (labels_path := tmp_path / "truth.csv").write_text("path,photo_event\nphotos/zoo/0/0.jpg,zoo\n")

    def reads_album_text(**values):
        run = build_run_context(load_settings({"results": tmp_path / "results", **values}))
        return run.reads_album_text

    assert reads_album_text(photos=directory)
    assert not any(
        [
            reads_album_text(),
            reads_album_text(dataset=directory),
            reads_album_text(photos=directory, photo_labels=labels_path),
        ]
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [("2019-12_XmasDinner", "xmas dinner"), ("Dad\u2019s 60.", "dads"), ("शादी 🎉", "शादी")],
)
def test_normalize_text_splits_and_lowercases(text, words):
    assert normalize_text(text) == words


@pytest.mark.slow
def test_ambiguous_names_do_not_override_confident_photos(real_backbone):
    names = ["Noel", "Divers", "Natale", "Jul", "SCI-2018", "Christmas Island", "Berlin Wedding"]
    odds = compute_odds(real_backbone, [AlbumText(name) for name in names])
    assert (
        odds[:2, 1].max(axis=1).min() > 4
    )  # The text encoder alone predicts an event for the first two texts.
    assert {EVENTS[index] for index in apply_word_odds(DINNER, odds).argmax(axis=1)} == {"meal out"}


@given(st.integers(0, 999), st.floats(0.86, 1))
def test_apply_word_odds_keeps_confident_prediction_against_ambiguous_text(seed, confidence):
    random = np.random.default_rng(seed)
    probabilities = np.r_[confidence, (1 - confidence) * random.dirichlet([0.2] * 4)]
    probabilities = np.roll(probabilities, seed)  # The last is "no event".
    odds = np.array([[np.zeros(4), random.uniform(0, 12, 4)]])
    (result,) = apply_word_odds(probabilities[None, :-1], odds)
    assert np.r_[result, 1 - result.sum()].argmax() == probabilities.argmax()


def test_apply_word_odds_lets_ambiguous_text_decide_uncertain_album():
    assert apply_word_odds(np.array([[0.5, 0.1]]), np.array([[[0, 0], [0, 6.5]]])).argmax() == 1


@pytest.mark.parametrize(
    ("name", "expected_events"),
    [
        ("Kindergeburtstag", ["birthday"]),
        ("Cumpleanos de Ana", ["birthday"]),
        ("2019_XmasDinner", ["christmas"]),
        ("太郎の七五三", ["religious ceremony"]),
        ("Свадьба Маши", ["wedding"]),
        ("Wedding anniversary", ["wedding", "wedding anniversary"]),
        ("Kieler Woche 2020", ["wedding anniversary"]),
        *[(name, []) for name in ("Noël", "Palm Beach", "Easter Island", "Eastern", "ハスキー")],
    ],
)
def test_find_terms_accepts_only_unambiguous_names(name, expected_events):
    aliases = ALIASES | {"wedding anniversary": ["Kieler Woche"]}
    (has_term,), _ = _find_terms([normalize_text(name)], aliases)
    assert [
        event for event, is_found in zip(aliases, has_term, strict=True) if is_found
    ] == expected_events


def test_apply_word_odds_matches_worked_example():
    # The first event gains (11 - 1) · (0.09 + 0.01), which doubles the total.
    probabilities = apply_word_odds(np.array([[0.09, 0.6]]), np.log([[[11, 1]] * 2]))
    assert probabilities[0] == pytest.approx([0.545, 0.3])


@given(st.integers(0, 999))
def test_apply_word_odds_returns_valid_probabilities(seed):
    random = np.random.default_rng(seed)
    probabilities = apply_word_odds(
        random.dirichlet([0.2] * 5, 3)[:, :-1], random.uniform(0, 12, (3, 2, 4))
    )
    assert (probabilities >= 0).all()
    assert (probabilities.sum(axis=1) <= 1 + 1e-12).all()


@pytest.mark.slow
def test_root_directory_name_labels_root_album(real_backbone, tmp_path):
    make_library(tmp_path, ["Hochzeit Tante Inge"], photos=1)
    (album,) = label_photos(tmp_path / "Hochzeit Tante Inge").albums.to_pylist()
    assert (album["album"], album["event"]) == (".", "wedding")
