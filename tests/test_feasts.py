import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from albumevents.config import Settings
from albumevents.recognition.feasts import compute_calendar_odds, find_feast
from albumevents.recognition.scoring import Scoring
from albumevents.recognition.vocabulary import BUILT_IN, load_vocabulary

MIN_EVIDENCE = Settings().min_evidence
KNOWN_DAYS = {
    "Christmas": ["2023-12-24", "2024-01-07"],
    "easter": ["2019-04-21", "2024-03-31", "2024-05-05"],
    "Halloween": ["2021-10-31"],
    "thanksgiving": ["2018-11-22", "2024-11-28", "2024-10-14"],
    "new year's eve": ["2023-12-31", "2024-01-01"],
    "saint_patricks_day": ["2020-03-17"],
    "day of the dead": ["2022-11-02"],
    "lunar new year": ["1985-02-20", "2004-01-22", "2015-02-19", "2023-01-22", "2024-02-10"],
    "diwali": ["2009-10-17", "2017-10-19", "2020-11-14", "2024-10-31"],
    "holi": ["2010-03-01", "2018-03-02", "2021-03-29", "2024-03-25"],
    "hanukkah": ["2013-11-28", "2016-12-25", "2023-12-08", "2024-12-26", "2025-01-02"],
    "eid or ramadan": ["2000-01-08", "2010-09-10", "2024-03-11", "2024-04-10", "2024-06-16"],
}
OTHER_DAYS = {
    "Persian New Year": ["2024-03-20", "2019-03-21"],
    "Jewish New Year": ["2023-09-16"],
    "Songkran": ["2019-04-13"],
    "Passover": ["2024-04-23"],
    "Valentine's Day": ["2020-02-14"],
    "Mid-Autumn Festival": ["2023-09-29"],
    "Family new year's eve": ["2023-12-31"],
}


def compute_odds(events, *albums):
    start_indices = np.cumsum([0, *map(len, albums)])[:-1]
    days = [day for album in albums for day in album]
    return np.exp(compute_calendar_odds(events, np.array(days, "datetime64[us]"), start_indices))


@pytest.mark.parametrize(("event", "days"), (KNOWN_DAYS | OTHER_DAYS).items())
def test_calendar_odds_are_positive_on_holiday_and_negative_out_of_season(event, days):
    assert compute_odds([event], *([day] for day in days)) == pytest.approx(3)
    assert (
        compute_odds([event], *([np.datetime64(day) + np.timedelta64(182, "D")] for day in days))
        <= 1
    ).all()


def test_find_feast_matches_only_holidays_of_built_in_vocabularies():
    events = {event for name in BUILT_IN for event in load_vocabulary(name)}
    assert {event for event in events if find_feast(event)} == {
        *KNOWN_DAYS,
        "christmas",
        "halloween",
    }
    assert find_feast("lunar new year") != find_feast("New Year")


@pytest.mark.parametrize("event", ["Persian New Year", "Tamil new year", "Ethiopian New Year"])
def test_other_new_years_do_not_match_31_december(event):
    assert compute_odds([event], ["2023-12-31"]) <= 1


def test_calendar_odds_average_over_dated_photos():
    albums = ["2023-12-25", "2023-12-01", "NaT"], ["2023-07-01"], ["NaT"], ["9999-12-31"]
    odds = compute_odds(["christmas", "zoo"], *albums)
    np.testing.assert_allclose(odds, [[3**0.5, 1], [0.15, 1], [1, 1], [1, 1]])


def test_calendar_odds_are_zero_in_unknown_year():
    assert compute_odds(["holi"], ["1950-09-01"]) == 1


@pytest.mark.parametrize(
    ("day", "photo", "expected_event"),
    [("2021-10-31", [3, 3.5], 0), ("2021-10-31", [1, 3], 1), ("2021-05-31", [3.5, 3], 1)],
)
def test_calendar_changes_only_close_predictions(day, photo, expected_event):
    odds = np.log(compute_odds(["halloween", "party"], [day]))
    assert (
        Scoring().score_group(np.array([[*photo, 0]] * 20), MIN_EVIDENCE, odds).best
        == expected_event
    )


@given(st.integers(0, 999))
def test_calendar_does_not_change_probability_of_any_event(seed):
    photos = 5 * np.random.default_rng(seed).normal(size=(5, 4))
    baseline_scores, holiday_scores = (
        Scoring().score_group(photos, MIN_EVIDENCE, np.array([n, 0, 0])) for n in (0, 1)
    )
    assert holiday_scores.probabilities.sum() == pytest.approx(baseline_scores.probabilities.sum())
