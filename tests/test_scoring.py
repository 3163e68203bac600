import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from albumevents.config import Settings
from albumevents.recognition.scoring import Scoring

MIN_EVIDENCE = Settings().min_evidence
score_group = Scoring().score_group


def create_logits(*groups):
    """Build logits from pairs of photo count and event probabilities."""
    rows = [[*row, 1 - sum(row)] for count, row in groups for _ in range(count)]
    return np.log(np.array(rows) + 1e-9)


def test_score_group_matches_worked_example():
    scoring = Scoring(photo_temperature=1, sharpness=3, half_sharp_photos=4, presence_slope=2)
    scores = scoring.score_group(create_logits((1, [0.8, 0.1]), (1, [0.4, 0.3])), 0.5)
    # The votes are 0.8 to 0.1, at a sharpness of 3 · 2 / 6. The evidence is (0.81 + 0.49) / 5.
    odds = (2 * 0.26 / 0.74) ** 2
    assert scores.probabilities == pytest.approx(odds / (1 + odds) * np.array([8 / 9, 1 / 9]))
    assert (scores.best, scores.has_event) == (0, False)
    assert scores.importance == pytest.approx([1, 0.5])


def test_batched_probabilities_equal_reference_loop():
    logits, sizes = 6 * np.random.default_rng(0).normal(size=(7, 4)), np.array([3, 4])
    scoring, expected = Scoring(), []
    for group in (logits[:3], logits[3:]):
        votes, evidence = np.zeros(3), 0
        for photo in group:
            exponentials = [math.exp(logit / scoring.photo_temperature) for logit in photo]
            votes += [(item / sum(exponentials)) ** 2 for item in exponentials[:3]]
            evidence += (1 - math.exp(photo[3]) / sum(map(math.exp, photo))) ** 2 / (len(group) + 3)
        weights = votes ** (scoring.sharpness * len(group) / (len(group) + 1))
        odds = (2 * (evidence / (1 - evidence)) / (0.3 / 0.7)) ** scoring.presence_slope
        expected.append(weights / weights.sum() * odds / (1 + odds))
    totals = np.add.reduceat(scoring.compute_votes(logits), [0, 3])
    np.testing.assert_allclose(scoring.compute_probabilities(totals, sizes, 0.3), expected)


def test_many_weak_votes_outweigh_few_strong_votes():
    assert (
        score_group(create_logits((14, [0.25, 0.001]), (2, [0.001, 0.99])), MIN_EVIDENCE).best == 0
    )


def test_photos_without_event_do_not_outweigh_two_confident_photos():
    assert score_group(create_logits((2, [0.9, 1e-4]), (14, [1e-5, 1e-3])), MIN_EVIDENCE).best == 0


def test_few_confident_photos_do_not_decide_large_album():
    assert score_group(create_logits((3, [0.95]), (30, [0.0])), MIN_EVIDENCE).has_event
    assert not score_group(create_logits((3, [0.95]), (2000, [0.0])), MIN_EVIDENCE).has_event


def test_similar_events_split_confidence_but_keep_presence():
    single_event_scores, split = (
        score_group(create_logits((20, row)), MIN_EVIDENCE) for row in ([0.2, 0], [0.1, 0.1])
    )
    assert split.probabilities == pytest.approx([single_event_scores.probabilities.sum() / 2] * 2)


def test_confidence_grows_with_photo_count():
    confidences = [
        score_group(create_logits((n, [0.6, 0.2])), MIN_EVIDENCE).probabilities[0]
        for n in (1, 2, 6, 30)
    ]
    assert (np.diff(confidences) > 0.01).all()


@given(st.integers(1, 40), st.integers(1, 6), st.integers(0, 999))
def test_scores_are_bounded_and_independent_of_order(photos, events, seed):
    random = np.random.default_rng(seed)
    logits, order = 30 * random.normal(size=(photos, events + 1)), random.permutation(photos)
    scores, shuffled = score_group(logits, MIN_EVIDENCE), score_group(logits[order], MIN_EVIDENCE)
    assert shuffled.probabilities == pytest.approx(scores.probabilities)
    assert scores.importance.max() == 1
    assert 0 <= scores.probabilities.sum() <= 1 + 1e-12
    assert (score_group(logits, 0).has_event, score_group(logits, 1).has_event) == (True, False)
