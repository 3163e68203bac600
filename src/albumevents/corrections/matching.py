"""Match the current library's photos and albums to their ids in the previous state."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count, product
from posixpath import basename, dirname

import numpy as np

from albumevents.corrections.state import (
    NO_ALBUM,
    UNDATED,
    CorrectionState,
    PhotoTable,
    find_indices,
)
from albumevents.storage.arrays import Indices

# Identical files are paired in path order if they would give more candidate pairs than this.
MAX_PAIRS_PER_HASH = 10_000
# A deleted copy returns at a new path only with a directory that is more similar than this.
# Otherwise it would return in any later copy of its original.
MIN_RETURN_SIMILARITY = 0.5
# Rewritten files whose capture times have all shifted equally have had their clock fixed.
MIN_SHIFTED_PHOTOS = 3
# The fraction of the smaller album that a pair of albums must share, and of the larger if their
# names differ.
MIN_SMALLER_OVERLAP, MIN_LARGER_OVERLAP = 0.5, 0.25


def match_photos(state: CorrectionState, current: PhotoTable) -> PhotoTable:
    """Give the files in `current` their ids from `state`, following moves and edits.

    New files get new ids, and the unmatched photos of `state` are appended as missing. If no file
    has changed, the result is `state.photos` itself.
    """
    previous = state.photos
    if not len(previous):
        return current
    present_photos = previous.select_rows(slice(len(previous) - previous.is_missing.sum()))
    if (
        np.array_equal(present_photos.capture_time, current.capture_time)
        and np.array_equal(present_photos.hash_suffix, current.hash_suffix)
        and np.array_equal(present_photos.path, current.path)
        and not present_photos.is_missing.any()
    ):
        return previous
    matches = _PhotoMatcher(state, current).find_matches()
    is_new = matches < 0
    photo_ids = previous.photo_id.max(initial=-1) + np.cumsum(is_new)
    photo_ids[~is_new] = previous.photo_id[matches[~is_new]]
    missing = previous.select_rows(np.setdiff1d(np.arange(len(previous)), matches))
    missing = replace(missing, is_missing=np.ones(len(missing), bool))
    return replace(current, photo_id=photo_ids).append_rows(missing)


class _PhotoMatcher:
    """Matches photos one to one, in passes from the strongest evidence to the weakest."""

    def __init__(self, state: CorrectionState, current: PhotoTable) -> None:
        self.previous, self.current, self.members = state.photos, current, state.members
        self.matches = np.full(len(current), -1)
        self.is_matched = np.zeros(len(self.previous), bool)

    def find_matches(self) -> Indices:
        """Return the index in the previous table of each current file, or -1."""
        self._match_by_key(lambda table: zip(table.path, table.hash_suffix, strict=True))
        self._match_moves()
        self._match_edits(lambda path: path, include_missing=True)
        self._match_rewrites()
        self._match_edits(dirname)
        self._match_edits(basename)
        return self.matches

    def _add_match(self, previous_index: int, current_index: int) -> None:
        if not self.is_matched[previous_index] and self.matches[current_index] < 0:
            self.matches[current_index], self.is_matched[previous_index] = previous_index, True

    def _get_unmatched_indices(self, *, include_missing: bool) -> tuple[Indices, Indices]:
        is_candidate = ~self.is_matched & (include_missing | ~self.previous.is_missing)
        return np.flatnonzero(is_candidate), np.flatnonzero(self.matches < 0)

    def _find_pairs(
        self, get_keys: Callable[[PhotoTable], Iterable[Hashable]], *, include_missing: bool = False
    ) -> list[tuple[int, int]]:
        """Return the unmatched pairs with a key that is not None and is unique in both tables."""
        unique_indices = []
        candidates = self._get_unmatched_indices(include_missing=include_missing)
        for table, indices in zip((self.previous, self.current), candidates, strict=True):
            by_key: dict[Hashable, int] = {}
            for key, index in zip(
                get_keys(table.select_rows(indices)), indices.tolist(), strict=True
            ):
                by_key[key] = -1 if key in by_key or key is None else index
            unique_indices.append(by_key)
        previous, current = unique_indices
        pairs = ((previous.get(key, -1), index) for key, index in current.items())
        return [pair for pair in pairs if min(pair) >= 0]

    def _match_by_key(self, get_keys: Callable[[PhotoTable], Iterable[Hashable]]) -> None:
        for pair in self._find_pairs(get_keys):
            self._add_match(*pair)

    def _match_moves(self) -> None:
        """Match moved files by hash. Copies are paired by the similarity of their directories."""
        previous, current = self.previous, self.current
        previous_indices, current_indices = self._get_unmatched_indices(include_missing=True)
        by_hash: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for index in previous_indices.tolist():
            by_hash[previous.hash_suffix[index]][0].append(index)
        for index in current_indices.tolist():
            by_hash[current.hash_suffix[index]][1].append(index)
        pairs: list[tuple[int, int]] = []
        for old, new in by_hash.values():
            is_small = len(old) * len(new) <= MAX_PAIRS_PER_HASH
            pairs += product(old, new) if is_small else zip(old, new, strict=False)
        if not pairs:
            return
        old_directories, new_directories = (list(map(dirname, t.path)) for t in (previous, current))
        old_sizes, new_sizes = Counter(old_directories), Counter(new_directories)
        shared_counts = Counter((old_directories[old], new_directories[new]) for old, new in pairs)
        present_hashes = set(previous.hash_suffix[~previous.is_missing])
        ranked_pairs = []
        for old_index, new_index in pairs:
            old_path, new_path = previous.path[old_index], current.path[new_index]
            source, destination = old_directories[old_index], new_directories[new_index]
            shared = shared_counts[source, destination]
            similarity = shared / max(old_sizes[source] + new_sizes[destination] - shared, shared)
            is_missing = bool(previous.is_missing[old_index])
            is_deleted_copy = is_missing and previous.hash_suffix[old_index] in present_hashes
            if not is_deleted_copy or old_path == new_path or similarity > MIN_RETURN_SIMILARITY:
                is_renamed = basename(old_path) != basename(new_path)
                rank = is_missing, source != destination, -similarity, is_renamed
                ranked_pairs.append((rank, old_index, new_index))
        for _, old_index, new_index in sorted(ranked_pairs):
            self._add_match(old_index, new_index)

    def _find_replacements(
        self, get_keys: Callable[[PhotoTable], Iterable[Hashable]], *, include_missing: bool = False
    ) -> list[tuple[int, int]]:
        """Return the unmatched pairs with a unique key, excluding copies of a known photo."""
        pairs = self._find_pairs(get_keys, include_missing=include_missing)
        known_hashes = set(self.previous.hash_suffix) if pairs else set()
        return [pair for pair in pairs if self.current.hash_suffix[pair[1]] not in known_hashes]

    def _match_edits(
        self, get_path_part: Callable[[str], str], *, include_missing: bool = False
    ) -> None:
        """Match the files whose capture time and `get_path_part` result are unchanged."""

        def get_keys(table: PhotoTable) -> Iterable[Hashable]:
            for path, time in zip(table.path, table.capture_time.tolist(), strict=True):
                yield None if time == UNDATED else (get_path_part(path), time)

        for pair in self._find_replacements(get_keys, include_missing=include_missing):
            self._add_match(*pair)

    def _match_rewrites(self) -> None:
        """Match rewritten files by path alone, unless they may be from another memory card."""
        if not (pairs := self._find_replacements(lambda table: table.path)):
            return
        previous = self.previous
        member_indices = find_indices(self.members.photo_id, previous.photo_id)
        album_ids = np.append(self.members.album_id, NO_ALBUM)[member_indices]
        album_sizes = Counter(album_ids[~previous.is_missing].tolist())
        remaining_albums = set(album_ids[self.is_matched].tolist())
        remaining_directories = set(map(dirname, previous.path[self.is_matched]))
        by_shift = defaultdict(list)
        for old, new in pairs:
            album_id, old_time = int(album_ids[old]), int(previous.capture_time[old])
            new_time = int(self.current.capture_time[new])
            if album_id != NO_ALBUM and album_sizes[album_id] > 1:
                is_edit = album_id in remaining_albums
            else:
                is_edit = bool(remaining_albums) or (len(previous) == 1 and old_time == UNDATED)
            if is_edit:
                self._add_match(old, new)
            elif UNDATED not in (old_time, new_time):
                shift_seconds = round((new_time - old_time) / 1e6)
                by_shift[dirname(previous.path[old]), shift_seconds].append((old, new))
        for (directory, _), shifted in by_shift.items():
            # Two cards of photos at one fixed interval also differ by a constant.
            intervals = np.diff(np.sort([previous.capture_time[old] for old, _ in shifted]))
            is_distinctive = len(set(intervals.tolist())) > 1 or directory in remaining_directories
            if len(shifted) >= MIN_SHIFTED_PHOTOS and is_distinctive:
                for pair in shifted:
                    self._add_match(*pair)


def match_albums(
    state: CorrectionState,
    names: Sequence[str],
    album_indices: Indices,
    photo_ids: Indices,
    pinned_ids: Mapping[int, int],
) -> list[int]:
    """Return an id for each album in `names`, matched one to one by overlap with `state`.

    The photo `photo_ids[i]` is in the album `album_indices[i]`. `pinned_ids` has, by album index,
    the ids that are already known. An album without a match gets a new id.
    """
    members = state.members.select_rows(state.members.album_id != NO_ALBUM)
    is_member = album_indices != NO_ALBUM
    album_indices, photo_ids = album_indices[is_member], photo_ids[is_member]
    sizes = np.bincount(album_indices, minlength=len(names)).tolist()
    is_known = np.isin(photo_ids, state.members.photo_id)
    known_sizes = np.bincount(album_indices[is_known], minlength=len(names)).tolist()
    previous_sizes = np.bincount(members.album_id).tolist()

    # Join on the photo id. In a data set, a photo may be in several albums on either side.
    members = members.select_rows(np.argsort(members.photo_id, kind="stable"))
    starts = members.photo_id.searchsorted(photo_ids)
    counts = members.photo_id.searchsorted(photo_ids, "right") - starts
    joined = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    pair_codes = members.album_id[joined] * len(names) + np.repeat(album_indices, counts)
    pair_codes, shared_counts = np.unique(pair_codes, return_counts=True)

    candidates = []
    for code, shared in zip(pair_codes.tolist(), shared_counts.tolist(), strict=True):
        album_id, index = divmod(code, len(names))
        record, previous_size = state.albums[album_id], previous_sizes[album_id]
        has_same_name = record.detected_name == names[index]
        if shared >= MIN_SMALLER_OVERLAP * min(previous_size, sizes[index]) and (
            has_same_name or shared >= MIN_LARGER_OVERLAP * max(previous_size, known_sizes[index])
        ):
            score = (1 + has_same_name) * shared / (previous_size + sizes[index] - shared)
            candidates.append((record.is_missing, -score, index, album_id))
    album_ids, used_ids = dict(pinned_ids), set(pinned_ids.values())
    for *_, index, album_id in sorted(candidates):
        if index not in album_ids and album_id not in used_ids:
            album_ids[index] = album_id
            used_ids.add(album_id)
    new_ids = count(max(state.albums, default=-1) + 1)
    return [album_ids[i] if i in album_ids else next(new_ids) for i in range(len(names))]
