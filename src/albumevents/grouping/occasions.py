"""Find the occasions among photos in time order, from their times, locations and content.

Pauses cut the photos into sessions. Sessions are then joined: those of a trip, and neighbours
that look similar.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from albumevents.features.store import FeatureStore, iterate_group_vectors
from albumevents.grouping.timeline import (
    AWAY_KM,
    DAY,
    HOUR,
    compute_distance_km,
    compute_window_starts,
)
from albumevents.storage.arrays import Floats, Indices, Mask

MAX_SAMPLED_PHOTOS = 16
# The typical cosine of two photos of one occasion. It regularises the similarity of small groups.
TYPICAL_COSINE = 0.73
# The similarity of most unrelated occasions is below this.
UNRELATED_SIMILARITY = 0.77
# A party that runs past midnight belongs to the day before.
DAY_START = 4 * HOUR
HABIT_WINDOW_DAYS = 56
# An occasion has over this many times the photos of the owner's median day.
MIN_OCCASION_FACTOR = 2
# A pause of 24 / (PAUSES_PER_DAY + the photos of a median day) hours ends a session: usually 4.
PAUSES_PER_DAY, MIN_PAUSE = 6, HOUR
MIN_JOURNEY_GAP = HOUR / 2
# A shorter pause also ends a session, if enough photos on each side of it look unrelated.
MIN_SCENE_CHANGE_GAP, MIN_COMPARED_PHOTOS = 2 * HOUR, 5
MIN_TRIP_DAYS, MAX_TRIP_DAYS = 3, 45
MIN_BUSY_DAY_PHOTOS = 3
# From this many photos, a day's first and last do not count towards its duration.
MIN_TRIMMED_DAY_PHOTOS = 8
# An outing is a day this long or, in a long run of days, one that starts before the evening. A run
# of busy days that are mostly outings is a trip, whatever they show.
MIN_OUTING_DURATION, MIN_LONG_RUN_DAYS, EVENING_START = 5 * HOUR, 5, 16 * HOUR
MAX_TRIP_GAP = 3 * DAY
# The similarity that joins two sessions across each gap. Between these, it is interpolated.
JOIN_GAPS, JOIN_SIMILARITIES = (4 * HOUR, DAY, MAX_TRIP_GAP), (0.8, 0.9, 0.94)
# A session that resembles this many sessions of earlier weeks shows everyday life.
MIN_ROUTINE_SESSIONS, MIN_ROUTINE_AGE = 3, 14 * DAY


@dataclass(frozen=True)
class GroupEmbeddings:
    """For each group of photos, the sum and the number of its sampled embeddings."""

    sums: Floats
    counts: Indices

    def merge_groups(self, starts: Indices) -> "GroupEmbeddings":
        """Return one group for each range from one of `starts` up to the next."""
        sums, counts = (np.add.reduceat(values, starts) for values in (self.sums, self.counts))
        return GroupEmbeddings(sums, counts)

    def compute_similarity(self, first: Indices, second: Indices) -> Floats:
        """Return each pair's mean cosine across the groups over that within them, or NaN."""
        similarity: Floats = np.einsum("...i,...i", self.scaled[first], self.scaled[second])
        return similarity

    @cached_property
    def scaled(self) -> Floats:
        """A row for each group, such that the dot product of two is their similarity."""
        scaled: Floats = self.sums / (self._sizes * np.sqrt(self.mean_cosines))[:, None]
        return scaled

    @property
    def mean_cosines(self) -> Floats:
        """The mean cosine of two photos of each group."""
        squares, sizes = np.einsum("ij,ij->i", self.sums, self.sums), self._sizes
        cosines: Floats = np.maximum((squares / sizes - 1 + TYPICAL_COSINE) / sizes, 1e-6)
        return cosines

    @property
    def _sizes(self) -> Floats:
        return np.where(self.counts, self.counts, np.nan).astype(np.float32)


@dataclass(frozen=True)
class EmbeddingSampler:
    """Samples the embeddings of groups of photos. Without a `store`, every sample is empty."""

    hashes: Sequence[str] = ()
    """The photo hash of each row of the timeline."""
    store: FeatureStore | None = None
    encoded_hashes: Container[str] = ()

    def sample_groups(self, groups: Iterable[Indices]) -> GroupEmbeddings:
        """Return the embeddings of up to `MAX_SAMPLED_PHOTOS` rows of each of `groups`."""
        samples = [self._sample_hashes(rows) if self.store else [] for rows in groups]
        counts = np.array([len(hashes) for hashes in samples], np.intp)
        if not (self.store and counts.any()):
            return GroupEmbeddings(np.zeros((len(samples), 1), np.float32), counts)
        sums = [vectors.sum(axis=0) for vectors in iterate_group_vectors(self.store, samples)]
        return GroupEmbeddings(np.array(sums), counts)

    def _sample_hashes(self, rows: Indices) -> list[str]:
        hashes = [key for row in rows.tolist() if (key := self.hashes[row]) in self.encoded_hashes]
        return hashes[:: 1 + (len(hashes) - 1) // MAX_SAMPLED_PHOTOS] if hashes else []


def find_occasions(
    rows: Indices,
    seconds: Floats,
    coordinates: Floats,
    home_distances: Floats,
    sampler: EmbeddingSampler,
    min_photos: int,
) -> list[Indices]:
    """Return the `rows` of each occasion that has at least `min_photos`.

    `rows` are in time order, and the other arrays have an entry for each of them.
    """
    if not len(rows):
        return []
    days = (seconds - DAY_START) // DAY
    median_counts = compute_median_day_counts(days)
    min_counts = MIN_OCCASION_FACTOR * median_counts + 1
    is_at_home = home_distances <= AWAY_KM
    # These arrays and the masks below have an entry for the gap before each photo.
    gaps = np.diff(seconds, prepend=-np.inf)
    is_journey = _find_journeys(gaps, coordinates)
    is_pause = (gaps > np.maximum(DAY / (PAUSES_PER_DAY + median_counts), MIN_PAUSE)) | is_journey
    starts, embeddings = _find_sessions(rows, gaps, is_pause, sampler)
    is_trip = _find_gaps_away_from_home(seconds, home_distances)
    is_trip |= _find_gaps_in_busy_runs(seconds, days, min_counts, is_at_home, starts, embeddings)
    is_joined = is_trip.copy()
    is_joined[starts] |= _join_similar_sessions(
        seconds, days, is_at_home, is_journey, starts, embeddings, min_counts
    )
    starts = starts[~is_joined[starts]]
    min_sizes = np.where(np.logical_or.reduceat(is_trip, starts), 0, min_counts[starts])
    occasions = zip(np.split(rows, starts[1:]), min_sizes, strict=True)
    return [group for group, min_size in occasions if len(group) >= max(min_photos, min_size)]


def compute_median_day_counts(days: Floats) -> Floats:
    """Return, for each photo, how many the owner took on a median recent day: usually 0."""
    distinct_days, counts = np.unique(days, return_counts=True)
    first_days = compute_window_starts(distinct_days, HABIT_WINDOW_DAYS)
    windows = distinct_days.searchsorted(first_days[:, None] + [0, HABIT_WINDOW_DAYS])
    medians = np.zeros(len(distinct_days))
    for index, (start, stop) in enumerate(windows):
        if stop - start > HABIT_WINDOW_DAYS // 2:
            medians[index] = np.sort(counts[start:stop])[-HABIT_WINDOW_DAYS // 2 - 1]
    return medians.repeat(counts)


def _find_sessions(
    rows: Indices, gaps: Floats, is_pause: Mask, sampler: EmbeddingSampler
) -> tuple[Indices, GroupEmbeddings]:
    """Return the index at which each session starts, and the sessions' embeddings."""
    starts = np.flatnonzero(is_pause | (gaps >= MIN_SCENE_CHANGE_GAP))
    embeddings, indices = sampler.sample_groups(np.split(rows, starts[1:])), np.arange(len(starts))
    counts = np.minimum(embeddings.counts, np.roll(embeddings.counts, 1))
    is_dissimilar = embeddings.compute_similarity(indices, indices - 1) < JOIN_SIMILARITIES[0]
    retained_indices = np.flatnonzero(
        is_pause[starts] | ((counts >= MIN_COMPARED_PHOTOS) & is_dissimilar)
    )
    return starts[retained_indices], embeddings.merge_groups(retained_indices)


def _join_similar_sessions(
    seconds: Floats,
    days: Floats,
    is_at_home: Mask,
    is_journey: Mask,
    starts: Indices,
    embeddings: GroupEmbeddings,
    min_counts: Floats,
) -> Mask:
    """Return, for each session, whether the gap before it lies between two similar sessions."""
    start_times, end_times = seconds[starts], np.maximum.reduceat(seconds, starts)
    home_counts = np.cumsum([0, *np.logical_or.reduceat(is_at_home, starts)])
    journey_counts, days = np.cumsum(is_journey[starts]), days[starts]
    sizes = np.diff(starts, append=len(seconds))
    is_candidate = (embeddings.counts > 0) & (sizes >= min_counts[starts])
    is_candidate &= ~_find_routine_sessions(start_times, embeddings)
    is_busy, is_evening = sizes >= MIN_BUSY_DAY_PHOTOS, start_times - days * DAY >= EVENING_START
    is_joined = np.zeros(len(starts), bool)
    for index in np.flatnonzero(is_candidate):
        later_sessions = np.arange(
            index + 1, start_times.searchsorted(end_times[index] + MAX_TRIP_GAP)
        )
        # A night at home ends an occasion, and so does a journey within a day.
        can_join = np.where(
            days[later_sessions] == days[index],
            journey_counts[later_sessions] == journey_counts[index],
            home_counts[later_sessions + 1] == home_counts[index],
        )
        # A photo or two every few days are no trip, however similar.
        can_join &= (
            is_busy[later_sessions]
            | is_busy[index]
            | (start_times[later_sessions] - end_times[index] <= DAY)
        )
        later_sessions = later_sessions[can_join & is_candidate[later_sessions]]
        thresholds = np.interp(
            start_times[later_sessions] - end_times[index], JOIN_GAPS, JOIN_SIMILARITIES
        )
        # One family's parties look very similar, so two evenings need the highest threshold.
        is_next_evening = (
            is_evening[index] & is_evening[later_sessions] & (days[later_sessions] > days[index])
        )
        thresholds[is_next_evening] = JOIN_SIMILARITIES[-1]
        similar_sessions = later_sessions[
            embeddings.scaled[later_sessions] @ embeddings.scaled[index] >= thresholds
        ]
        is_joined[index + 1 : similar_sessions.max(initial=0) + 1] = True
    for first, last in _find_chains(is_joined[1:]):
        is_joined[first + 1 : last + 1] = (
            end_times[last] - start_times[first] <= MAX_TRIP_DAYS * DAY
        )
    return is_joined


def _find_routine_sessions(start_times: Floats, embeddings: GroupEmbeddings) -> Mask:
    """Return a mask of the sessions with a subject that the owner often photographs, as a pet."""
    offsets = MIN_ROUTINE_AGE + np.array([HABIT_WINDOW_DAYS * DAY, 0])
    windows = start_times.searchsorted(start_times[:, None] - offsets)
    is_routine = np.zeros(len(start_times), bool)
    for index in np.flatnonzero(embeddings.counts):
        similarities = embeddings.scaled[slice(*windows[index])] @ embeddings.scaled[index]
        is_routine[index] = (similarities >= JOIN_SIMILARITIES[-1]).sum() >= MIN_ROUTINE_SESSIONS
    return is_routine


def _find_journeys(gaps: Floats, coordinates: Floats) -> Mask:
    """Return a mask of the longest gap between each two located photos that are far apart."""
    located = np.flatnonzero(~np.isnan(coordinates[:, 0]))
    is_far = compute_distance_km(coordinates[located[:-1]], coordinates[located[1:]]) > AWAY_KM
    is_longest = np.zeros(len(gaps), bool)
    for start_index, end_index in zip(located[:-1][is_far], located[1:][is_far], strict=True):
        is_longest[start_index + 1 + gaps[start_index + 1 : end_index + 1].argmax()] = True
    is_journey: Mask = is_longest & (gaps > MIN_JOURNEY_GAP)
    return is_journey


def _find_gaps_away_from_home(seconds: Floats, home_distances: Floats) -> Mask:
    """Return a mask of the gaps within each run of photos that are far from home."""
    is_joined = np.zeros(len(seconds), bool)
    located = np.flatnonzero(~np.isnan(home_distances))
    is_away = home_distances[located] > AWAY_KM
    is_linked = is_away[:-1] & is_away[1:] & (np.diff(seconds[located]) <= MAX_TRIP_GAP)
    for first, last in located[_find_chains(is_linked)]:
        # A longer run is a move to a new home.
        is_joined[first + 1 : last + 1] = seconds[last] - seconds[first] <= MAX_TRIP_DAYS * DAY
    return is_joined


def _find_gaps_in_busy_runs(
    seconds: Floats,
    days: Floats,
    min_counts: Floats,
    is_at_home: Mask,
    session_starts: Indices,
    embeddings: GroupEmbeddings,
) -> Mask:
    """Return a mask of the gaps within each run of busy days that is a trip."""
    is_joined = np.zeros(len(days), bool)
    distinct_days, first_rows, counts = np.unique(days, return_index=True, return_counts=True)
    last_rows = first_rows + counts - 1
    is_trimmed = counts >= MIN_TRIMMED_DAY_PHOTOS  # One photo at breakfast makes no outing.
    start_times, end_times = seconds[first_rows + is_trimmed], seconds[last_rows - is_trimmed]
    is_home_day = np.add.reduceat(is_at_home, first_rows, dtype=np.intp) > counts / 2
    is_busy = counts >= np.maximum(min_counts[first_rows], MIN_BUSY_DAY_PHOTOS)
    busy_days = np.flatnonzero(is_busy & ~is_home_day)
    steps = np.diff(distinct_days[busy_days])
    is_linked = steps == 1
    # A day of rest is allowed between two busy days on either side.
    is_linked[1:-1] |= (steps[1:-1] == 2) & is_linked[:-2] & is_linked[2:]
    for first, last in busy_days[_find_chains(is_linked)]:
        day_count, run = distinct_days[last] - distinct_days[first] + 1, np.arange(first, last + 1)
        starts_early = start_times[run] - distinct_days[run] * DAY < EVENING_START
        is_outing = end_times[run] - start_times[run] >= MIN_OUTING_DURATION
        is_outing |= starts_early & (day_count >= MIN_LONG_RUN_DAYS)
        if not (MIN_TRIP_DAYS <= day_count <= MAX_TRIP_DAYS and is_outing.mean() > 0.5):
            continue
        is_joined[first_rows[first] + 1 : last_rows[last] + 1] = True
        # A short day at either end may be another occasion, such as a party on the eve.
        begin, end = session_starts.searchsorted([first_rows[first], last_rows[last]], "right")
        outings = run[is_outing]
        for index in range(begin, end):
            if not first_rows[outings[0]] < session_starts[index] <= last_rows[outings[-1]]:
                similarities = embeddings.scaled[begin - 1 : index] @ embeddings.scaled[index:end].T
                has_embeddings = embeddings.counts[index - 1] and embeddings.counts[index]
                if has_embeddings and np.nanmax(similarities) < UNRELATED_SIMILARITY:
                    is_joined[session_starts[index]] = False
    return is_joined


def _find_chains(is_linked: Mask) -> Indices:
    """Return the first and last index of each chain, where `is_linked[i]` joins i and i + 1."""
    return np.flatnonzero(np.diff(is_linked, prepend=False, append=False)).reshape(-1, 2)
