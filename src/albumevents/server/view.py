"""The page's data for one state of the library. A request reads one view, and needs no lock."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from albumevents.outputs.gallery.document import build_overview, render_index_page
from albumevents.outputs.gallery.groups import (
    Group,
    Row,
    compute_group_keys,
    describe_groups,
    find_corrected_albums,
)
from albumevents.pipeline.context import RunContext
from albumevents.pipeline.incremental import LibraryState


@dataclass(frozen=True)
class View:
    context: RunContext
    state: LibraryState
    groups: Mapping[str, Group]
    """The albums and the months of unassigned photos, by key."""
    version: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def from_state(cls, context: RunContext, state: LibraryState) -> Self:
        return cls(context, state, _describe_groups(state, state.photos))

    def with_state(self, state: LibraryState) -> "View":
        """Return the view of `state`, rebuilding only the groups with changed photos."""
        if state.fingerprint == self.state.fingerprint and not len(state.changed_photos):
            return replace(self, state=state)
        photos, keys = state.photos, compute_group_keys(state.changed_photos).unique()
        updated = _describe_groups(state, photos.filter(pc.is_in(compute_group_keys(photos), keys)))
        stale_keys = set(keys.to_pylist())
        unchanged = {key: group for key, group in self.groups.items() if key not in stale_keys}
        return View(self.context, state, unchanged | updated)

    @cached_property
    def pieces(self) -> dict[str, bytes]:
        return {name: data for group in self.groups.values() for name, data in group.chunks.items()}

    @cached_property
    def json(self) -> bytes:
        return json.dumps(self._overview, separators=(",", ":")).encode()

    @cached_property
    def html(self) -> bytes:
        return render_index_page(self._overview)

    @property
    def _overview(self) -> Row:
        context = self.context
        library = build_overview(
            (self.groups[key].summary for key in sorted(self.groups)),
            mode="live",
            name=context.root.name,
            events=list(context.texts["events"]),
            scenes=list(context.texts["scenes"]),
            synthetic=context.settings.is_demo,
        )
        return {**library, "version": self.version}


def _describe_groups(state: LibraryState, photos: pa.Table) -> dict[str, Group]:
    corrected_albums = find_corrected_albums(state.grouped.corrections)
    return {group.key: group for group in describe_groups(photos, state.albums, corrected_albums)}
