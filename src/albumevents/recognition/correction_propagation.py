"""Propose the events of corrected albums for similar albums, and decide which proposals apply.

"No event" is never proposed. `benchmarks/real_albums.py` measures both thresholds.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from albumevents.corrections.user_labels import UserLabel
from albumevents.storage.arrays import Floats, Indices, normalize_vectors, sigmoid

# One corrected album cannot show which of its traits make the event.
MIN_EXAMPLES = 2
# The similarity at which an album has even odds of being of the examples' event, and the slope of
# the log odds there.
EVEN_ODDS_SIMILARITY, LOG_ODDS_SLOPE = 0.54, 11.0
# A new event's name counts too, if it gives the examples this mean probability.
MIN_NAME_PROBABILITY = 0.5
# An album's probability for that name then adds up to this much similarity.
NAME_WEIGHT = 0.35
MIN_PROBABILITY, MAX_PROBABILITY = 0.4, 0.99
# Each further example shifts the library's centre a little. Rounding keeps most results stable.
DECIMALS = 2
# From this similarity, an event outside the vocabulary is applied without confirmation. For an
# event of the vocabulary, no threshold makes 95% of the changes right.
MIN_AUTOMATIC_SIMILARITY = 0.75

NameScorer = Callable[[list[str], Indices], Floats]
"""From event names and album indices to probabilities (albums, events), by the names alone."""


class Proposals(NamedTuple):
    probabilities: Floats
    """Scores (albums, events), changed only for the albums in which a corrected event wins."""
    automatic_events: dict[int, str]
    """By album index, the proposed events that need no confirmation."""


def propose_events(
    probabilities: Floats,
    events: list[str],
    labels: Sequence[UserLabel],
    *,
    known_events: Collection[str],
    load_mean_embeddings: Callable[[], Floats],
    score_names: NameScorer,
) -> Proposals:
    """Mix the events of corrected albums into the `probabilities` of uncorrected, similar ones.

    `labels` has the user's label for each album. `events` names the columns of `probabilities`;
    those outside `known_events` come from corrections.
    """
    if not (examples := _group_examples_by_event(labels)):
        return Proposals(probabilities, {})
    similarities = compute_similarities(load_mean_embeddings(), examples)
    new_examples = {event: rows for event, rows in examples.items() if event not in known_events}
    scores = similarities | _add_name_scores(similarities, new_examples, score_names)
    weights = {event: _to_probability(values) for event, values in scores.items()}
    proposals = Proposals(probabilities.copy(), {})
    for index in np.flatnonzero(np.max(list(weights.values()), axis=0) >= MIN_PROBABILITY).tolist():
        label = labels[index]
        allowed = {event: weights[event][index] for event in weights.keys() - label.denied}
        if label.labels is not None or max(allowed.values(), default=0) < MIN_PROBABILITY:
            continue
        event = max(sorted(allowed), key=allowed.__getitem__)
        weight = min(round(float(allowed[event]), DECIMALS), MAX_PROBABILITY)
        mixture = (1 - weight) * np.append(probabilities[index], 1 - probabilities[index].sum())
        mixture[events.index(event)] += weight
        if mixture.argmax() == events.index(event):
            proposals.probabilities[index] = mixture[:-1]
            if event in new_examples and similarities[event][index] >= MIN_AUTOMATIC_SIMILARITY:
                proposals.automatic_events[index] = event
    return proposals


def compute_similarities(
    mean_embeddings: Floats, examples: Mapping[str, Sequence[int]]
) -> dict[str, Floats]:
    """Return, for each event, every album's mean cosine to the two nearest of its `examples`.

    The mean of the other albums is subtracted first, so that what the whole library shares, such
    as a family's faces, makes no two albums similar.
    """
    other_embeddings = np.delete(
        mean_embeddings, [i for rows in examples.values() for i in rows], axis=0
    )
    centred = normalize_vectors(
        mean_embeddings - other_embeddings.sum(axis=0) / (len(other_embeddings) + 1)
    )
    return {
        event: np.sort(centred @ centred[list(rows)].T)[:, -MIN_EXAMPLES:].mean(axis=1)
        for event, rows in examples.items()
    }


def _to_probability(similarities: Floats) -> Floats:
    return sigmoid(LOG_ODDS_SLOPE * (similarities - EVEN_ODDS_SIMILARITY))


def _add_name_scores(
    similarities: Mapping[str, Floats], examples: Mapping[str, list[int]], score_names: NameScorer
) -> dict[str, Floats]:
    """Return the similarities plus the name's score, for the events whose name fits `examples`.

    Only the albums that the name could raise to `MIN_PROBABILITY` are scored.
    """
    names, scores = list(examples), {}
    for column, (event, example_rows) in enumerate(examples.items()):
        if score_names(names, np.array(example_rows))[:, column].mean() < MIN_NAME_PROBABILITY:
            continue
        scores[event] = similarities[event].copy()
        rows = np.flatnonzero(_to_probability(scores[event] + NAME_WEIGHT) >= MIN_PROBABILITY)
        if len(rows):
            scores[event][rows] += NAME_WEIGHT * score_names(names, rows)[:, column]
    return scores


def _group_examples_by_event(labels: Sequence[UserLabel]) -> dict[str, list[int]]:
    """Return the indices of the albums given each event, for events with `MIN_EXAMPLES`."""
    examples = defaultdict(list)
    for index, label in enumerate(labels):
        if label.labels:
            examples[label.labels[0]].append(index)
    return {event: rows for event, rows in examples.items() if len(rows) >= MIN_EXAMPLES}
