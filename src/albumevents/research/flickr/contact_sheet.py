"""Flag candidates whose photos do not match their event, and write the files for the review.

A flagged album stays in the data set: filtering by our own model would inflate its scores.
"""

import logging
from collections.abc import Mapping, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from albumevents.features.backbone import Backbone
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.store import FeatureStore
from albumevents.recognition.scoring import Scoring
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.flickr.dataset import get_relative_path
from albumevents.research.flickr.records import Candidate, FlickrPhoto
from albumevents.research.flickr.review import REVIEW_COLUMNS, REVIEW_FILE
from albumevents.storage.arrays import Floats
from albumevents.storage.files import write_atomically
from albumevents.storage.migrations import CRAWL_REVIEW_FORMAT
from albumevents.storage.spreadsheet import write_rows

MAX_SCORED_PHOTOS = 32
# Low enough that a birthday which looks like a party, with its probability divided, is not flagged.
MIN_EVENT_PROBABILITY = 0.05


def flag_albums(
    candidates: Sequence[Candidate],
    crawl_dir: Path,
    backbone: Backbone,
    classifier: TextClassifier,
    *,
    store: Path,
    min_evidence: float,
    **extraction: Any,
) -> dict[str, str]:
    """Return a flag for each photoset id, which is empty if the photos match the event."""
    sampled_files = [
        {
            str(photo.photo_hash): photo.get_path(crawl_dir)
            for photo in sample_evenly(album.photos, MAX_SCORED_PHOTOS)
        }
        for album in candidates
    ]
    files = {key: path for sample in sampled_files for key, path in sample.items()}
    extraction_result = extract_features(
        files, create_embedding_features([backbone]), store=store, **extraction
    )
    hashes = [
        [key for key in sample if key not in extraction_result.failures] for sample in sampled_files
    ]
    logits = FeatureStore(store, classifier.space).read_vectors(
        [key for keys in hashes for key in keys], classifier.compute_logits
    )
    ends = np.cumsum([len(keys) for keys in hashes], dtype=int)
    return {
        album.photoset.id: get_flag(album_logits, classifier.events, album.event, min_evidence)
        for album, album_logits in zip(candidates, np.split(logits, ends), strict=False)
    }


def get_flag(logits: Floats, events: list[str], event: str, min_evidence: float) -> str:
    """Return the flag of an album of `event` with `logits` of shape (photos, events + 1)."""
    if not len(logits):
        return "no readable photo"
    scores = Scoring().score_group(logits, min_evidence)
    if scores.probabilities[events.index(event)] >= MIN_EVENT_PROBABILITY:
        return ""
    return f"looks like {events[scores.best]}" if scores.has_event else "looks like no event"


log = logging.getLogger(__name__)

# Flickr's terms allow 30 photos on a page.
ALBUMS_PER_PAGE, PHOTOS_PER_ALBUM = 5, 6

TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>Albums to review</title>
<style>
  :root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
  body { max-width: 76rem; margin: auto; padding: 0 1rem }
  section:not(:target), body:has(:target) > main { display: none }
  nav { display: flex; gap: 1rem; align-items: baseline }
  h3 { margin: 1rem 0 .3rem; font-size: 1rem; font-weight: normal; overflow-wrap: anywhere }
  code { user-select: all }
  th, td { padding: 0 1.5rem 0 0; text-align: left }
  article div { display: grid; grid-template-columns: repeat({{ shown }}, 1fr); gap: 4px }
  img { display: block; width: 100%; aspect-ratio: 4 / 3; object-fit: cover }
  footer { margin: 2rem 0; opacity: .7 }
</style>
<main>
<h1>Albums to review</h1>
<p>Write keep, drop or relabel in <code>{{ sheet }}</code>, and run the same command again.
Flagged albums come first in each event, and stay in the data set unless you drop them.</p>
<table>
<tr><th>Event<th>Candidates<th>Flagged
{% for event, first_page, albums, flagged in index %}
<tr><td><a href="#page-{{ first_page }}">{{ event }}</a><td>{{ albums }}<td>{{ flagged }}
{% endfor %}
</table>
</main>
{% for albums in pages %}
<section id="page-{{ loop.index }}">
<nav><h2>{{ albums[0].event }}</h2> page {{ loop.index }} of {{ loop.length }}
<a href="#">All events</a>
{% if not loop.first %}<a href="#page-{{ loop.index - 1 }}">Previous</a>{% endif %}
{% if not loop.last %}<a href="#page-{{ loop.index + 1 }}">Next</a>{% endif %}
</nav>
{% for album in albums %}
<article>
<h3><code>{{ album.photoset.name }}</code>
<a href="{{ album.photoset.link }}">{{ album.photoset.title or "On Flickr" }}</a>
by {{ album.photos[0].author }}, {{ album.photos | length }} photos
{% if album.is_kept %}(kept in review){% endif %}
{% if flags[album.photoset.id] %}<mark>{{ flags[album.photoset.id] }}</mark>{% endif %}
</h3>
<div>
{% for photo in sample_evenly(album.photos, shown) %}
<a href="{{ photo.link }}"><img loading="lazy" alt="{{ photo.title }}"
  src="{{ photo.get_path(root) | string | urlencode }}"></a>
{% endfor %}
</div>
</article>
{% endfor %}
</section>
{% endfor %}
<footer>This product uses the Flickr API but is not endorsed or certified by SmugMug, Inc.</footer>
</html>
"""


def write_contact_sheet(
    candidates: Sequence[Candidate], flags: Mapping[str, str], crawl_dir: Path, path: Path
) -> None:
    """Write one paginated HTML file of the `candidates`. `flags` is keyed by photoset id."""
    index = []
    pages: list[tuple[Candidate, ...]] = []
    for event, group in groupby(_sort_for_review(candidates, flags), key=lambda album: album.event):
        albums = list(group)
        flagged_count = sum(bool(flags[album.photoset.id]) for album in albums)
        index.append((event, len(pages) + 1, len(albums), flagged_count))
        pages += batched(albums, ALBUMS_PER_PAGE)
    page = jinja2.Template(TEMPLATE, autoescape=True, trim_blocks=True).render(
        index=index,
        pages=pages,
        flags=flags,
        sample_evenly=sample_evenly,
        shown=PHOTOS_PER_ALBUM,
        root=get_relative_path(crawl_dir, path),
        sheet=crawl_dir / REVIEW_FILE,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")
    flagged_count = sum(map(bool, flags.values()))
    log.info(
        "%d of %d albums are flagged: review them in %s", flagged_count, len(flags), path.absolute()
    )


def write_review_rows(
    candidates: Sequence[Candidate], flags: Mapping[str, str], crawl_dir: Path, path: Path
) -> None:
    """Write a review row for each candidate to `path`, and to `review.csv` if that is missing."""
    version = CRAWL_REVIEW_FORMAT.version
    rows = [
        (
            photoset.name,
            None,
            None,
            event,
            flags[photoset.id],
            photoset.title,
            photoset.link,
            version,
        )
        for photoset, event, *_ in _sort_for_review(candidates, flags)
    ]
    write_rows(REVIEW_COLUMNS, rows, path)
    if rows and not (review_path := crawl_dir / REVIEW_FILE).exists():
        write_rows(REVIEW_COLUMNS, rows, review_path)


def sample_evenly(photos: Sequence[FlickrPhoto], max_count: int) -> list[FlickrPhoto]:
    """Return up to `max_count` evenly spaced `photos`, from the first to the last."""
    indices = np.linspace(0, len(photos) - 1, min(max_count, len(photos)), dtype=int)
    return [photos[index] for index in indices]


def _sort_for_review(candidates: Sequence[Candidate], flags: Mapping[str, str]) -> list[Candidate]:
    return sorted(candidates, key=lambda a: (a.event, not flags[a.photoset.id], a.photoset.id))
