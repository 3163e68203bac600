"""Decide which directories are albums, and which other photos belong to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from albumevents.grouping.occasions import MAX_TRIP_DAYS, UNRELATED_SIMILARITY, EmbeddingSampler
from albumevents.grouping.timeline import (
    AWAY_KM,
    DAY,
    HOUR,
    PhotoTimeline,
    compute_distance_km,
    compute_run_sizes,
    group_indices,
)
from albumevents.storage.arrays import Floats, Indices

# In English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
DATE_WORDS = """
    january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec st nd rd th
    januar februar marz mai juni juli oktober dezember okt dez
    janvier fevrier mars avril juin juillet aout septembre octobre novembre decembre
    enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
    gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre
    janeiro fevereiro marco maio junho julho setembro outubro novembro dezembro
    januari februari maart mei augustus
    monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun
    day week tag jour dia giorno dag 年 月 日
"""
PHOTO_WORDS = """
    photo photos picture pictures pics image images img foto fotos bilder zdjecia 年の写真
    my all from of von de del da uit van roll upload uploads import imports backup unsorted
    takeout google icloud dropbox onedrive whatsapp telegram signal media video videos sent private
    download downloads untitled
"""
CAMERA_WORDS = """
    dcim sd card sdcard apple canon eos nikon sony fuji fujifilm olympus panasonic lumix leica
    pentax ricoh gopro dji galaxy huawei xiaomi oneplus motorola pro max mini plus ultra se xl xr xs
"""
# These may come with their owner's name.
DEVICE_WORDS = frozenset(
    ["phone", "iphone", "ipad", "pixel", "samsung", "android", "camera", "kamera", "handy"]
)

GENERIC_WORDS = DEVICE_WORDS.union(DATE_WORDS.split(), PHOTO_WORDS.split(), CAMERA_WORDS.split())
# Before each capital in a word, except within a brand that is written with one.
CAMEL_CASE_BOUNDARY = re.compile(
    r"(?<=[a-z]{2})(?=[A-Z])(?<!Whats)(?<!One(?=Drive|Plus))(?<!Go(?=Pro))"
)
# A camera's numbered directory, such as 100APPLE.
CAMERA_DIRECTORY = re.compile(r"[1-9]\d\d[A-Z_][0-9A-Z_]{4}")
DATE = re.compile(r"(?<!\d)((19|20)\d\d([01]\d([0-3]\d)?)?|\d\d[._-]\d\d[._-]\d\d)(?!\d)")
YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
MONTH_OR_DAY = re.compile(r"\d\d?([ ._-]\d\d?)?")
# The two directories above the albums of a Google export, in any language.
TAKEOUT_ROOT = re.compile(r"(.*/)?takeout[^/]*/[^/]*google[^/]*", re.IGNORECASE)

# Thresholds for a directory of many occasions: the minimum number of runs, of photos in each, and
# the gap between.
MANY_OCCASIONS_CRITERIA = ((2, 4, 14 * DAY), (3, 4, 3 * DAY), (8, 1, 3 * DAY))
MIN_RUN_PHOTOS = 3
# Up to this fraction of a directory may have been added later, or have a wrong clock.
MAX_OUTLIER_FRACTION = 0.1
# A collection has photos of this many days, most of them of days that are too small for occasions.
MIN_COLLECTION_DAYS, MIN_OCCASION_DAY_PHOTOS = 4, 8
# A directory with a day of this many photos, such as a child's birthday, is searched for occasions.
MIN_LARGE_DAY_PHOTOS = 16
MIN_DATED_FRACTION = 0.25
# The mean cosine of a collection's photos. That of unrelated photos is about 0.53.
MIN_COLLECTION_COSINE = 0.63
# Photos this close to those of a directory belong to it, whatever they show.
MAX_COMPANION_GAP, MAX_COMPANION_KM = 2 * HOUR, 2

RowsByDirectory = dict[str, Indices]


def get_named_prefix(directory: str) -> str | None:
    """Return `directory` up to its last named component: `Italy` for `Italy/2019/05/Canon`.

    A component is named unless it has only dates and device names. Returns None if none is.
    """
    components = directory.split("/")
    return "/".join(components[: max(_find_named_indices(components), default=-1) + 1]) or None


def get_named_components(directory: str) -> list[str]:
    """Return the named components: `Italy` and `Rome` for `Photos/Italy/2019/Rome/Canon`."""
    components = directory.split("/")
    return [components[index] for index in _find_named_indices(components)]


def _find_named_indices(components: list[str]) -> Iterator[int]:
    is_below_date = False
    for index, name in enumerate(components):
        if TAKEOUT_ROOT.fullmatch("/".join(components[: index + 1])):
            continue
        if (
            name in ("", ".")
            or _is_generic(name)
            or (is_below_date and MONTH_OR_DAY.fullmatch(name))
        ):
            is_below_date = is_below_date or bool(DATE.search(name))
        else:
            is_below_date = False
            yield index


def _is_generic(name: str) -> bool:
    if CAMERA_DIRECTORY.fullmatch(name):
        return True
    decomposed = unicodedata.normalize("NFKD", name)
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    words = set()
    for word in re.findall(r"[^\W\d_]+", unaccented):
        # `CameraRoll` is two words, but `WhatsApp` is one.
        parts = [word] if word.casefold() in GENERIC_WORDS else CAMEL_CASE_BOUNDARY.split(word)
        # A single letter is part of a model name, as in S21, or a possessive.
        words |= {part.casefold() for part in parts if len(part) > 1 or not part.isascii()}
    if not words:
        return bool(DATE.search(unaccented))
    return len(words - GENERIC_WORDS) <= (1 if words & DEVICE_WORDS else 0)


def unify_unicode_forms(timeline: PhotoTimeline) -> PhotoTimeline:
    """Return `timeline` with one spelling for directories that differ only in Unicode form."""
    spellings: dict[str, str] = {}
    replacements = {}
    for directory in sorted(name for name in set(timeline.directories) if not name.isascii()):
        prefix = ""
        for component in directory.split("/"):
            path = prefix + component
            prefix = spellings.setdefault(unicodedata.normalize("NFC", path), path) + "/"
        replacements[directory] = prefix[:-1]
    directories = [replacements.get(name, name) for name in timeline.directories]
    return replace(timeline, directories=directories)


def find_undated_directories(timeline: PhotoTimeline) -> set[str]:
    """Return the directories in which at least half of the photos have no capture time."""
    is_undated, by_directory = np.isnan(timeline.seconds), group_indices(timeline.directories)
    return {name for name, rows in by_directory.items() if is_undated[rows].mean() >= 0.5}


def find_album_directories(
    timeline: PhotoTimeline, undated_directories: Collection[str], sampler: EmbeddingSampler
) -> tuple[RowsByDirectory, RowsByDirectory]:
    """Return the named directories that are one occasion, and those that collect one subject.

    The rows of each include those of its date and device subdirectories.
    """
    by_directory = group_indices(timeline.directories)
    prefixes = {name: get_named_prefix(name) for name in by_directory}
    prefixes |= dict.fromkeys(_find_takeout_year_directories(timeline, by_directory))
    prefixes |= {name: name for name in undated_directories if prefixes[name]}
    occasions: RowsByDirectory = {}
    parent_times, scattered_directories = {}, {}
    for name, rows in group_indices(map(prefixes.get, timeline.directories)).items():
        seconds = timeline.seconds[timeline.sort_dated(rows)]
        # A few scattered dates among undated photos are no reason to divide a directory.
        has_few_dates = (
            name in undated_directories and compute_run_sizes(seconds, DAY).max() < MIN_RUN_PHOTOS
        )
        if name not in by_directory and (years := _find_yearly_occasions(timeline, name, rows)):
            occasions |= years
        elif has_few_dates or not has_many_occasions(seconds, len(rows)):
            occasions[name] = rows
            if name not in prefixes:
                parent_times[name] = seconds
        elif (
            is_scattered(timeline.seconds[rows])
            and compute_run_sizes(seconds, DAY / 3).max() < MIN_LARGE_DAY_PHOTOS
        ):
            scattered_directories[name] = rows
    # `Anna/2024-02-12` and `Ben/2024-02-12` are named after their owners, not their occasion.
    for name in _find_concurrent_directories(parent_times):
        del occasions[name]
    return occasions, _filter_collections(timeline, scattered_directories, sampler)


def is_scattered(seconds: Floats) -> bool:
    """Return True if the times `seconds` are sparse over many days, and too spread for a trip."""
    photo_count, seconds = len(seconds), np.sort(seconds[~np.isnan(seconds)])
    day_sizes = compute_run_sizes(seconds, DAY / 3)
    trip_sizes = seconds.searchsorted(seconds + MAX_TRIP_DAYS * DAY) - np.arange(len(seconds))
    return bool(
        len(day_sizes) >= MIN_COLLECTION_DAYS
        and len(seconds) >= MIN_DATED_FRACTION * photo_count
        and trip_sizes.max() <= len(seconds) * 2 / 3
        and day_sizes[day_sizes < MIN_OCCASION_DAY_PHOTOS].sum() > len(seconds) / 2
    )


def has_many_occasions(seconds: Floats, photo_count: int) -> bool:
    """Return True if `photo_count` photos, with the sorted times `seconds`, are many occasions."""
    outlier_count = int(MAX_OUTLIER_FRACTION * photo_count)
    if len(seconds) <= outlier_count + 1:
        return False
    core_count = len(seconds) - outlier_count
    core_duration = (seconds[core_count - 1 :] - seconds[: outlier_count + 1]).min()
    for min_runs, min_photos, gap in MANY_OCCASIONS_CRITERIA:
        sizes = compute_run_sizes(seconds, gap)
        if (sizes >= min_photos).sum() >= min_runs and sizes.max() < core_count:
            return True
    # A camera roll that is added to every day has no long gaps.
    day_count = len(compute_run_sizes(seconds, DAY / 3))
    return bool(core_duration > MAX_TRIP_DAYS * DAY and day_count > MAX_TRIP_DAYS)


def _filter_collections(
    timeline: PhotoTimeline, directories: RowsByDirectory, sampler: EmbeddingSampler
) -> RowsByDirectory:
    """Return the `directories` whose photos are as similar across days as in one occasion."""
    embeddings = sampler.sample_groups(
        rows[np.unique(timeline.seconds[rows] // DAY, return_index=True)[1]]
        for rows in map(timeline.sort_dated, directories.values())
    )
    columns = zip(directories.items(), embeddings.counts, embeddings.mean_cosines, strict=True)
    return {
        name: rows
        for (name, rows), day_count, cosine in columns
        if day_count >= MIN_COLLECTION_DAYS and cosine >= MIN_COLLECTION_COSINE
    }


def _find_yearly_occasions(timeline: PhotoTimeline, name: str, rows: Indices) -> RowsByDirectory:
    """Return `Birthday/2022` and `Birthday/2023`, if each is one occasion and they lie apart."""
    children = group_indices(
        timeline.directories[row][len(name) + 1 :].partition("/")[0] for row in rows
    )
    years = {match[0] for child in children if (match := YEAR.search(child))}
    if len(children) < 2 or len(years) < len(children):
        return {}
    directories = {f"{name}/{child}": rows[indices] for child, indices in children.items()}
    times = [
        (timeline.seconds[timeline.sort_dated(group)], len(group)) for group in directories.values()
    ]
    medians = np.sort([seconds[len(seconds) // 2] for seconds, _ in times])
    are_apart = np.diff(medians).min() > MAX_TRIP_DAYS * DAY
    return directories if are_apart and not any(has_many_occasions(*pair) for pair in times) else {}


def _find_takeout_year_directories(
    timeline: PhotoTimeline, by_directory: RowsByDirectory
) -> list[str]:
    """Return Takeout's `Photos from 2019` and its siblings, in any language.

    They have no album title, or else photos of many occasions, and differ only in their year.
    Of several such name patterns, the one with the most photos is chosen.
    """
    directories = defaultdict(list)
    photo_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, rows in sorted(by_directory.items()):
        parent, _, child = name.rpartition("/")
        if YEAR.search(child) and (
            name in timeline.takeout_directories or TAKEOUT_ROOT.fullmatch(parent)
        ):
            directories[parent, pattern := YEAR.sub("", child)].append(name)
            sizes = compute_run_sizes(
                timeline.seconds[timeline.sort_dated(rows)], MAX_TRIP_DAYS * DAY
            )
            has_several_runs = sizes.max() < (1 - MAX_OUTLIER_FRACTION) * sizes.sum()
            if name not in timeline.titled_directories or has_several_runs:
                photo_counts[parent][pattern] += len(rows)
    return [
        name
        for parent, counts in photo_counts.items()
        for name in directories[parent, counts.most_common(1)[0][0]]
    ]


def _find_concurrent_directories(times: dict[str, Floats]) -> set[str]:
    """Return the pairs of directories in which each one's median time lies within the other."""
    medians = {name: seconds[len(seconds) // 2] for name, seconds in times.items()}
    return {
        name
        for first, second in pairwise(sorted(times, key=lambda name: (medians[name], name)))
        if times[second][0] <= medians[first] and medians[second] <= times[first][-1]
        for name in (first, second)
    }


def assign_companions(
    timeline: PhotoTimeline,
    seconds: Floats,
    directories: RowsByDirectory,
    pooled_rows: Indices,
    occasions: list[Indices],
    sampler: EmbeddingSampler,
) -> dict[int, str]:
    """Return the directory that each of `pooled_rows` joins, as a phone's photos join a camera's.

    If half of one of `occasions` joins a directory, all of it does.
    """
    dated = {name: timeline.sort_dated(rows) for name, rows in sorted(directories.items())}
    dated = {
        name: rows
        for name, rows in dated.items()
        if len(rows) > 1 and not is_scattered(timeline.seconds[rows])
    }
    if not (dated and len(pooled_rows)):
        return {}
    names, members = list(dated), list(dated.values())
    nearest = _find_directory_at(seconds[pooled_rows], seconds, members)
    # A photo outside all occasions is compared alone, and those of an occasion together.
    occasion_indices = -1 - np.arange(len(seconds))
    for index, rows in enumerate(occasions):
        occasion_indices[rows] = index
    pooled_rows, nearest = pooled_rows[nearest >= 0], nearest[nearest >= 0]
    pairs = zip(occasion_indices[pooled_rows], nearest, strict=True)
    candidates = {pair: pooled_rows[indices] for pair, indices in group_indices(pairs).items()}
    compared = sorted({directory for _, directory in candidates})
    embeddings = sampler.sample_groups(
        [*(members[index] for index in compared), *candidates.values()]
    )
    is_located = ~np.isnan(timeline.coordinates[:, 0])
    located = {index: members[index][is_located[members[index]]] for index in compared}
    similarities = embeddings.compute_similarity(
        np.searchsorted(compared, [directory for _, directory in candidates]),
        len(compared) + np.arange(len(candidates)),
    )
    companions: dict[int, str] = {}
    for ((occasion, directory), rows), similarity in zip(
        candidates.items(), similarities, strict=True
    ):
        distance, gap = _measure_separation(timeline.coordinates, seconds, rows, located[directory])
        is_adjacent = distance <= MAX_COMPANION_KM and gap <= MAX_COMPANION_GAP
        if is_adjacent or not (distance > AWAY_KM or similarity < UNRELATED_SIMILARITY):
            if occasion >= 0 and 2 * len(rows) >= len(occasions[occasion]):
                for row in occasions[occasion].tolist():
                    companions.setdefault(row, names[directory])
            companions |= dict.fromkeys(rows.tolist(), names[directory])
    return companions


def _find_directory_at(times: Floats, seconds: Floats, members: list[Indices]) -> Indices:
    """Return the directory with a photo near each time, or within a day on both sides, or -1."""
    member_times = seconds[np.concatenate(members)]
    order = np.argsort(member_times, kind="stable")
    directories = np.arange(len(members)).repeat([len(rows) for rows in members])[order]
    member_times = np.concatenate([[-np.inf], member_times[order], [np.inf]])
    directories = np.concatenate([[-1], directories, [-1]])
    next_indices = member_times.searchsorted(times)
    gap_before, gap_after = (
        times - member_times[next_indices - 1],
        member_times[next_indices] - times,
    )
    is_enclosed = directories[next_indices - 1] == directories[next_indices]
    is_enclosed &= np.maximum(gap_before, gap_after) <= DAY
    is_near = np.minimum(gap_before, gap_after) <= MAX_COMPANION_GAP
    return np.where(is_near | is_enclosed, directories[next_indices - (gap_before < gap_after)], -1)


def _measure_separation(
    coordinates: Floats, seconds: Floats, rows: Indices, located_rows: Indices
) -> Floats:
    """Return the median distance and time from `rows` to the nearest in time of `located_rows`."""
    rows = rows[~np.isnan(coordinates[rows, 0])]
    if not (len(rows) and len(located_rows)):
        return np.full(2, np.nan)
    times = np.sort(seconds[located_rows])
    nearest = located_rows[((times[1:] + times[:-1]) / 2).searchsorted(seconds[rows])]
    distances = compute_distance_km(coordinates[rows], coordinates[nearest])
    medians: Floats = np.median([distances, abs(seconds[rows] - seconds[nearest])], axis=1)
    return medians
