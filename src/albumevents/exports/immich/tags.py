"""Add our tags to assets, remove outdated ones, and verify both by reading them back.

After a tag request, Immich writes the asset's tags to its sidecar and then extracts its metadata
again, in background jobs. A second request that arrives during the write is lost, and so is every
request for an asset whose sidecar cannot be written. So an asset gets one request per round, and a
round ends when the extraction has changed the asset's `updatedAt`.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from albumevents.exports.immich.client import ImmichClient
from albumevents.exports.immich.state import ExportState, TagRecord
from albumevents.exports.report import Progress, format_count
from albumevents.exports.selection import Selection
from albumevents.library.formats.keywords import TAGS_LIST
from albumevents.outputs.sidecars.tags import build_photo_tags, format_tag

MAX_ATTEMPTS = 2
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.25, 8.0
# Waiting ends when Immich has processed no asset for this long.
IDLE_TIMEOUT_SECONDS = 15.0
TagKey = tuple[str, str]
"""A tag value and an asset id."""


def get_expected_tags(selection: Selection, asset_ids: Mapping[str, str]) -> dict[str, set[str]]:
    """Return the asset ids for each tag value. `asset_ids` maps photo paths to asset ids."""
    results, expected = selection.results, defaultdict(set)
    min_confidence = results.settings["sidecar_min_confidence"]
    # An asset that matches files in several albums gets the tags of all of them.
    for path, tags in build_photo_tags(results.photos, results.albums, min_confidence).items():
        for tag in tags if path in asset_ids else ():
            expected[format_tag(tag, TAGS_LIST)].add(asset_ids[path])
    return expected


class TagSync:
    """Makes the server's tags match `expected`, which has the asset ids for each tag value.

    A confirmed tag is never sent again, so a tag that the user removed stays removed.
    """

    def __init__(
        self,
        client: ImmichClient,
        state: ExportState,
        expected: Mapping[str, set[str]],
        progress: Progress,
    ) -> None:
        self._client, self._state = client, state
        self._expected, self._progress = expected, progress
        self.changes = Counter[tuple[str, str]]()
        """The number of assets for each verb (`tag` or `untag`) and tag value."""
        self.notes: list[str] = []
        self._records = state.load_tags()
        self._tag_ids: dict[str, str] = {}
        self._tagged_ids: dict[str, set[str]] = defaultdict(set)
        self._updated_at: dict[str, str] = {}
        self._attempts = Counter[TagKey]()
        self._has_timed_out = False

    def sync_assets(self, asset_ids: set[str]) -> None:
        """Update the tags of `asset_ids`, and fill `changes` and `notes`."""
        if not (keys := self._find_unconfirmed_tags(asset_ids)):
            return
        self._tag_ids = {tag.value: tag.id for tag in self._client.list_tags()}
        self._read_update_times()
        self._read_tagged_ids(keys)
        unapplied_keys = [key for key in keys if not self._is_applied(key)]
        if not self._client.dry_run:
            while batch := self._plan_round(unapplied_keys):
                self._send_round(batch)
                self._wait_for_extraction({asset_id for _, asset_id in batch})
                self._read_tagged_ids(batch)
            self._delete_unused_tags(keys)
            self._record_outcomes(keys)
        self.changes.update(
            ("tag" if self._is_expected(key) else "untag", key[0])
            for key in unapplied_keys
            if self._client.dry_run or self._is_applied(key)
        )

    def _find_unconfirmed_tags(self, asset_ids: set[str]) -> list[TagKey]:
        """Return the tags to add, to remove, or to verify after an earlier export."""
        keys = []
        for value in sorted(self._expected.keys() | self._records.keys()):
            expected_ids, records = self._expected.get(value, set()), self._records[value]
            confirmed_ids = {asset_id for asset_id in records if records[asset_id].is_confirmed}
            changed_ids = expected_ids.union(records) - (expected_ids & confirmed_ids)
            keys += [(value, asset_id) for asset_id in sorted(changed_ids & asset_ids)]
        return keys

    def _is_expected(self, key: TagKey) -> bool:
        return key[1] in self._expected.get(key[0], ())

    def _is_applied(self, key: TagKey) -> bool:
        """True if the tag was present or absent, as expected, when it was last read."""
        return (key[1] in self._tagged_ids[key[0]]) == self._is_expected(key)

    def _plan_round(self, keys: Iterable[TagKey]) -> list[TagKey]:
        """Choose one request per asset: all its additions, or else one removal."""
        additions: list[TagKey] = []
        removals: dict[str, TagKey] = {}
        for key in keys:
            if not self._is_applied(key) and self._attempts[key] < MAX_ATTEMPTS:
                if self._is_expected(key):
                    additions.append(key)
                else:
                    removals.setdefault(key[1], key)
        busy_ids = {asset_id for _, asset_id in additions}
        return additions + [key for key in removals.values() if key[1] not in busy_ids]

    def _send_round(self, keys: list[TagKey]) -> None:
        added_values: dict[str, list[str]] = defaultdict(list)
        removed_ids: dict[str, list[str]] = defaultdict(list)
        for value, asset_id in keys:
            self._records[value][asset_id] = TagRecord(False, self._updated_at.get(asset_id))
            if self._is_expected((value, asset_id)):
                added_values[asset_id].append(value)
            else:
                removed_ids[value].append(asset_id)
        self._attempts.update(keys)
        self._state.save_tags((*key, self._records[key[0]][key[1]]) for key in keys)
        ids_by_values: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for asset_id, values in added_values.items():
            ids_by_values[tuple(values)].append(asset_id)
        new_values = sorted(set().union(*ids_by_values) - self._tag_ids.keys())
        self._tag_ids |= {tag.value: tag.id for tag in self._client.upsert_tags(new_values)}
        sent_count = 0
        for group, asset_ids in ids_by_values.items():
            self._client.tag_assets([self._tag_ids[value] for value in group], asset_ids)
            sent_count += len(asset_ids)
            self._progress("Tagging", sent_count, len(added_values))
        for value, asset_ids in removed_ids.items():
            self._client.untag_assets(self._tag_ids[value], asset_ids)

    def _wait_for_extraction(self, asset_ids: set[str]) -> None:
        """Poll until the `updatedAt` of each asset has changed, or until the idle timeout.

        After one timeout the job queue counts as stalled, and later rounds poll only once.
        """
        pending = {key: self._updated_at[key] for key in asset_ids & self._updated_at.keys()}
        delay, deadline = MIN_POLL_SECONDS, time.monotonic() + IDLE_TIMEOUT_SECONDS
        while pending:
            time.sleep(delay)
            self._read_update_times()
            remaining = {
                key: old for key, old in pending.items() if self._updated_at.get(key) == old
            }
            if len(remaining) < len(pending):
                deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
            elif self._has_timed_out or time.monotonic() >= deadline:
                self._has_timed_out = True
                return
            pending, delay = remaining, min(2 * delay, MAX_POLL_SECONDS)
            self._progress("Waiting for Immich", len(asset_ids) - len(pending), len(asset_ids))
        time.sleep(MIN_POLL_SECONDS)  # The extraction replaces the tags just after `updatedAt`.

    def _read_update_times(self) -> None:
        self._updated_at = {asset.id: asset.updated_at for asset in self._client.search_assets()}

    def _read_tagged_ids(self, keys: Iterable[TagKey]) -> None:
        for value in {value for value, _ in keys} & self._tag_ids.keys():
            assets = self._client.search_assets(tag_id=self._tag_ids[value])
            self._tagged_ids[value] = {asset.id for asset in assets}

    def _record_outcomes(self, keys: list[TagKey]) -> None:
        """Confirm the applied changes. The next export verifies or repeats all others."""
        added, removed, lost_ids, queued_ids = [], [], set(), set()
        for key in keys:
            value, asset_id = key
            old_time = self._records[value].get(asset_id, TagRecord(False)).asset_updated_at
            if not self._is_applied(key):
                lost_ids.add(asset_id)
            elif old_time and old_time == self._updated_at.get(asset_id):
                queued_ids |= {asset_id} if self._attempts[key] else set()
            elif self._is_expected(key):
                added.append((value, asset_id, TagRecord(is_confirmed=True)))
            else:
                removed.append(key)
        self._state.save_tags(added)
        self._state.delete_tags(removed)
        lost_text, queued_text = (format_count(len(ids), "photo") for ids in (lost_ids, queued_ids))
        if lost_ids:
            self.notes.append(
                f"Immich did not keep the tag changes of {lost_text}, as happens in a read-only "
                "external library or for a partner's photos. Run the `sidecars` target and then "
                "Immich's sidecar jobs, or mount the library writable and export again."
            )
        if queued_ids:
            self.notes.append(
                f"Immich has not yet processed the tags of {queued_text}: "
                "export again after its jobs have finished, to verify them."
            )

    def _delete_unused_tags(self, keys: Iterable[TagKey]) -> None:
        """Delete each removed tag, and then its ancestors, unless any asset still has it."""
        for value in sorted({key[0] for key in keys if not self._is_expected(key)}):
            levels = value.split("/")
            for depth in range(len(levels), 0, -1):
                if not self._delete_if_unused("/".join(levels[:depth])):
                    break

    def _delete_if_unused(self, value: str) -> bool:
        """Delete the tag, or return False if it has assets or descendants."""
        other_values = (*self._tag_ids, *self._expected)
        if value in self._expected or any(other.startswith(f"{value}/") for other in other_values):
            return False
        if value in self._tag_ids:
            if next(self._client.search_assets(tag_id=self._tag_ids[value], page_size=1), None):
                return False
            self._client.delete_tag(self._tag_ids.pop(value))
        return True
