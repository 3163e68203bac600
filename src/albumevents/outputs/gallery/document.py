"""Render the HTML page and its assets, which are the same live, on disk and shared."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import pyarrow as pa

from albumevents.outputs.gallery.groups import Row, describe_groups
from albumevents.outputs.gallery.thumbnail_files import ID_LENGTH, SUFFIX

PAGE_DIRECTORY = Path(__file__).with_name("page")
INDEX = "index.html"


def build_overview(
    summaries: Iterable[Row],
    *,
    mode: Literal["live", "disk", "shared"],
    name: str,
    events: Sequence[str] = (),
    scenes: Sequence[str] = (),
    synthetic: bool = False,
) -> Row:
    """Return the data embedded in the page. `events` and `scenes` are offered as labels."""
    return {
        "mode": mode,
        "name": name,
        "events": list(events),
        "scenes": list(scenes),
        "synthetic": synthetic,
        "thumbnails": {"idLength": ID_LENGTH, "suffix": SUFFIX},
        "groups": list(summaries),
    }


def render_index_page(library: Row) -> bytes:
    """Return the HTML page with `library`, a result of `build_overview`, embedded as JSON."""
    # Escaping `<` keeps any name from closing the script element.
    data = json.dumps(library, separators=(",", ":")).replace("<", r"\u003c")
    return (PAGE_DIRECTORY / INDEX).read_text("utf-8").replace("{library}", data).encode()


def read_assets() -> dict[str, bytes]:
    """Return the content of the page's scripts and style sheets, by relative path."""
    files = sorted(file for file in PAGE_DIRECTORY.glob("[!.]*") if file.name != INDEX)
    return {f"assets/{file.name}": file.read_bytes() for file in files}


def build_shared_page(photos: pa.Table, albums: pa.Table, name: str) -> dict[str, bytes]:
    """Return the files of a shared page by relative path, without images and with `INDEX` last."""
    groups = list(describe_groups(photos, albums, shared=True))
    library = build_overview((group.summary for group in groups), mode="shared", name=name)
    chunks = {path: chunk for group in groups for path, chunk in group.chunks.items()}
    return {**read_assets(), **chunks, INDEX: render_index_page(library)}


def get_shared_image_paths(photo_hash: str) -> tuple[str, str]:
    """Return the relative paths of a photo's small and large JPEG in a shared page."""
    stem = f"previews/{photo_hash[:ID_LENGTH]}"
    return f"{stem}-small.jpg", f"{stem}.jpg"
