"""The figures made of photos: Figs. 6 and 7 of Guo et al."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from albumevents.errors import UnreadablePhotoError
from albumevents.library.formats.images import decode_image, translate_read_errors
from albumevents.research.evaluation.experiment import Experiment
from albumevents.research.evaluation.figures import COLUMN_INCHES, DPI, shorten_name
from albumevents.research.methods import ZERO_SHOT, format_method_name

# In pixels: a photo, the space beside it, and a line of text. A page has room for 22 rows.
TILE_SIZE, GAP, LINE_HEIGHT = (120, 80), 4, 34
MAX_ROWS = 22
MAX_PHOTOS_PER_ROW = 8
ATTENTION_VIEWS = ("scene", "image")

Strip = tuple[str, Sequence[tuple[int, str]]]
"""A row's title, and its photos' indices in the corpus with their captions."""


def draw_attention_sheet(experiment: Experiment, root: Path) -> Figure:
    """Draw the two photos with the most and the least attention in one test album per event."""
    corpus, truth = experiment.corpus, experiment.get_truth(experiment.test_indices)
    attention = [experiment.load_part(f"networks-{name}")["attention"] for name in ATTENTION_VIEWS]
    strips: list[Strip] = []
    for event, first_index in zip(*np.unique(truth.first_events, return_index=True), strict=True):
        photos, captioned_photos = (
            _get_photo_indices(experiment, experiment.test_indices[first_index]),
            [],
        )
        for weights in attention:
            ranked = sorted(photos, key=weights.__getitem__, reverse=True)
            extremes = (ranked[0], ranked[min(1, len(ranked) - 1)], ranked[-2:][0], ranked[-1])
            captioned_photos += [(photo, f"{weights[photo]:.3f}") for photo in extremes]
        strips.append((shorten_name(corpus.events[event], 60), captioned_photos))
    columns = [
        f"{name} feature\n{end} attention" for name in ATTENTION_VIEWS for end in ("most", "least")
    ]
    return _draw_contact_sheet(experiment, root, strips, columns)


def draw_mistake_sheet(experiment: Experiment, root: Path) -> Figure:
    """Draw the headline methods' misclassified test albums, the most confident first."""
    corpus, truth = experiment.corpus, experiment.get_truth(experiment.test_indices)
    methods = experiment.methods.headlines
    methods = [row for row in methods if row[0] != ZERO_SHOT] or methods
    strips: list[Strip] = []
    for method in methods:
        predicted_indices, scores = experiment.predictions[method]
        error_indices = np.flatnonzero(~truth.is_correct(predicted_indices))
        ranked_errors = error_indices[
            np.argsort(-scores[error_indices, predicted_indices[error_indices]], kind="stable")
        ]
        for row in ranked_errors[: max(1, MAX_ROWS // len(methods))]:
            photos = _get_photo_indices(experiment, experiment.test_indices[row])
            sampled_photos = np.linspace(
                photos[0], photos[-1], min(MAX_PHOTOS_PER_ROW, len(photos))
            ).astype(int)
            event, predicted = (
                shorten_name(corpus.events[indices[row]], 21)
                for indices in (truth.first_events, predicted_indices)
            )
            title = (
                f"{shorten_name(format_method_name(*method), 16)}: {event} taken for {predicted}"
            )
            strips.append((title, [(photo, "") for photo in sampled_photos]))
    return _draw_contact_sheet(
        experiment, root, strips or [("No test album was misclassified", [])]
    )


def _get_photo_indices(experiment: Experiment, album: int) -> range:
    albums = experiment.corpus.albums
    return range(albums.starts[album], albums.starts[album] + albums.sizes[album])


def _draw_contact_sheet(
    experiment: Experiment, root: Path, strips: Sequence[Strip], columns: Sequence[str] = ()
) -> Figure:
    """Draw one row of photos for each of `strips`, under the evenly spaced headers `columns`."""
    strips, paths = strips[:MAX_ROWS], experiment.corpus.albums.photos["path"]
    header_height, row_height = 2 * LINE_HEIGHT * bool(columns), TILE_SIZE[1] + LINE_HEIGHT
    width, height = round(COLUMN_INCHES * DPI), header_height + len(strips) * row_height
    figure = Figure(figsize=(COLUMN_INCHES, height / DPI))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    canvas = Image.new("RGB", (width, height), "white")
    for column_index, text in enumerate(columns):
        left, right = (width * side / len(columns) for side in (column_index, column_index + 1))
        axes.text((left + right) / 2, header_height / 2, text, ha="center", va="center", size=6)
        axes.plot([left + GAP, right - GAP], [header_height - 2] * 2, c="black", lw=0.5)
    box = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
    for row, (title, photos) in enumerate(strips):
        top = header_height + row * row_height + LINE_HEIGHT
        axes.text(0, top - 7, title, size=6)
        for column, (photo, caption) in enumerate(photos):
            left = column * (TILE_SIZE[0] + GAP)
            canvas.paste(_load_tile(root / paths[int(photo)].as_py()), (left, top))
            if caption:
                axes.text(left + 2, top + TILE_SIZE[1] - 3, caption, size=5, bbox=box)
    axes.imshow(canvas, interpolation="none", aspect="auto")
    return figure


def _load_tile(path: Path) -> Image.Image:
    try:
        with translate_read_errors():
            return ImageOps.fit(decode_image(path.read_bytes(), max(TILE_SIZE)), TILE_SIZE)
    except UnreadablePhotoError:  # The file was deleted after its features were stored.
        return Image.new("RGB", TILE_SIZE, "lightgrey")
