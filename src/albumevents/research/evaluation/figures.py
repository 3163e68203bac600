"""The evaluation's plots, drawn at the size that a column of a paper prints them."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image
from PIL.ExifTags import Base

from albumevents.research.evaluation.documents import format_latex_figures
from albumevents.research.methods import format_method_name
from albumevents.storage.files import write_atomically, write_text

COLUMN_INCHES = 3.3  # In inches.
DPI = 300
MAX_PAGES_PER_ROW = 3
MAX_NAME_LENGTH = 24
# The minimum side of a matrix cell that holds two legible digits, in inches.
MIN_CELL_INCHES = 0.09
# From Okabe and Ito's colours, which the colour-blind can tell apart.
BLUE, ORANGE, BLACK = "#0072b2", "#e69f00", "#000000"

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # An event may be named `$5 lunch`.
        "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
        "font.size": 7,
        "axes.linewidth": 0.5,
        "xtick.major.size": 2,
        "ytick.major.size": 2,
        "legend.frameon": False,
    }
)


class Page(NamedTuple):
    figure: Figure
    caption: str


def write_figures(
    pages_by_file: Mapping[str, Sequence[Page]], output_directory: Path, run: str
) -> None:
    """Write each entry of `pages_by_file` as an image and a PDF, and their captions as
    `figures.tex`.
    """
    for name, pages in pages_by_file.items():
        save_figure(pages, (output_directory / name).with_suffix(".pdf"))
        save_figure(pages, output_directory / name)
    captions = {
        Path(name).stem: [page.caption for page in pages] for name, pages in pages_by_file.items()
    }
    write_text(format_latex_figures(captions, run), output_directory / "figures.tex")


def save_figure(pages: Sequence[Page], path: Path) -> None:
    """Save `pages` as the pages of a PDF, or as tiles of an image, by the suffix of `path`.

    The captions, which name the data, are stored in the file's metadata.
    """
    captions = " ".join(page.caption for page in pages)
    # Pillow does not detect a short final write of a JPEG on a full disk.
    buffer = io.BytesIO()
    if path.suffix == ".pdf":
        with PdfPages(buffer, metadata={"Subject": captions, "CreationDate": None}) as document:
            for page in pages:
                document.savefig(page.figure, dpi=DPI)
                page.figure.set_layout_engine("none")  # Laying it out again doubles the time.
    else:
        (exif := Image.Exif())[Base.ImageDescription] = captions
        image_format = Image.registered_extensions()[path.suffix]
        _tile_pages(pages).save(buffer, image_format, dpi=(DPI, DPI), quality=90, exif=exif)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def _tile_pages(pages: Sequence[Page]) -> Image.Image:
    images = []
    for page in pages:
        page.figure.savefig(buffer := io.BytesIO(), format="tiff", dpi=DPI)
        images.append(Image.open(buffer))
    width, height = (max(image.size[side] for image in images) for side in (0, 1))
    column_count = min(len(pages), MAX_PAGES_PER_ROW)
    canvas = Image.new(
        "RGB", (column_count * width, -(-len(pages) // column_count) * height), "white"
    )
    for index, image in enumerate(images):
        canvas.paste(image, (index % column_count * width, index // column_count * height))
    return canvas


def create_axes(height: float, width: float = COLUMN_INCHES) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def shorten_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `name`, with its middle replaced by an ellipsis if it exceeds `max_length`."""
    return name if len(name) <= max_length else f"{name[: max_length - 8]}…{name[-7:]}"


def plot_confusion_matrix(matrix: pd.DataFrame, x_label: str) -> Figure:
    """Plot the confusion `matrix`, which exceeds the column width only above 23 classes."""
    names = [
        shorten_name(name, MAX_NAME_LENGTH if len(matrix) < 20 else 21) for name in matrix.index
    ]
    margin = 0.3 + 0.042 * max(map(len, names))
    side = max(COLUMN_INCHES, min(margin, 1.2) + MIN_CELL_INCHES * len(names))
    figure, axes = create_axes(side, side)
    fractions = matrix.to_numpy() / matrix.to_numpy().sum(axis=1, keepdims=True).clip(min=1e-12)
    # Only the lighter blues, so that black digits are legible in every cell.
    axes.pcolormesh(fractions, cmap="Blues", vmin=0, vmax=1.8, edgecolors="#dddddd", lw=0.2)
    centres, size = np.arange(len(names)) + 0.5, 6 if len(names) > 12 else 7
    axes.set_xticks(centres, names, rotation=90, size=size)
    axes.set_yticks(centres, names, size=size)
    axes.set(xlabel=f"{x_label} (% of the row)", ylabel="Truth", ylim=(len(names), 0))
    cell_font_size = float(np.clip(46 * (side - margin) / len(names), 5, 7))
    for row, column in np.argwhere(fractions >= 0.005):
        text = f"{100 * fractions[row, column]:.0f}"
        x, y = centres[[column, row]]
        axes.text(x, y, text, ha="center", va="center", size=cell_font_size, in_layout=False)
    return figure


def plot_method_recall(table: pd.DataFrame) -> Figure:
    """Plot each method's test recall with its 95% interval."""
    figure, axes = create_axes(0.5 + 0.125 * len(table))
    positions = np.arange(len(table))
    axes.hlines(positions, 100 * table["recall_low"], 100 * table["recall_high"], BLUE, lw=1)
    axes.plot(100 * table["recall"], positions, "o", color=BLUE, ms=3, clip_on=False)
    names = map(shorten_name, map(format_method_name, table["method"], table["feature"]))
    axes.set_yticks(positions, list(names))
    axes.set(xlabel="Test recall (%), 95% interval", ylim=(len(table) - 0.4, -0.6))
    axes.grid(axis="x", lw=0.3)
    return figure


def plot_accuracy_by_m(table: pd.DataFrame) -> Figure:
    """Plot Fig. 5 of Guo et al., with offsets and line widths that keep equal series visible."""
    figure, axes = create_axes(2.2)
    sizes = np.unique(table["m"])
    styles = [(ORANGE, "o", "-", 3), (BLUE, "s", "--", 1.6), (BLACK, "^", ":", 0.8)]
    for index, (name, rows) in enumerate(table.sort_values("m").groupby("feature")):
        colour, marker, dashes, width = styles[index]
        positions = np.searchsorted(sizes, rows["m"]) + 0.04 * (index - 1) * max(len(sizes) - 1, 1)
        line: dict[str, Any] = {
            "c": colour,
            "marker": marker,
            "ls": dashes,
            "lw": width,
            "ms": 5.5 - index,
        }
        axes.plot(positions, 100 * rows["accuracy"], label=name, **line)
    axes.set_xticks(range(len(sizes)), list(map(str, sizes)))
    axes.set(xlabel="Photos taken at once, m", ylabel="Validation accuracy of AN (%)")
    if len(table):
        figure.legend(loc="outside upper center", ncols=3)
    return figure


def plot_learning_curve(table: pd.DataFrame) -> Figure:
    """Plot the test recall against the number of training albums per event."""
    figure, axes = create_axes(2.1)
    table = table.sort_values("albums_per_event")
    sizes = table["albums_per_event"].to_numpy(int)
    low, recall, high = (
        100 * table[f"recall{end}"].to_numpy(float) for end in ("_low", "", "_high")
    )
    axes.errorbar(sizes, recall, [recall - low, high - recall], c=BLUE, marker="o", ms=3, lw=1)
    axes.set(xticks=sizes, xlabel="Training albums an event, at most")
    axes.set_ylabel("Test recall (%), 95% interval")
    return figure


def plot_class_metrics(table: pd.DataFrame) -> Figure:
    """Plot precision and recall by class, before and after propagation (Cao et al., Figs. 3, 5)."""
    figure = Figure(figsize=(COLUMN_INCHES, 0.8 + 0.17 * len(table)), layout="constrained")
    positions = np.arange(len(table))
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("precision", "recall"), strict=True):
        for offset, stage, colour in ((-0.2, "before", ORANGE), (0.2, "after", BLUE)):
            percentages = 100 * table[f"{name}_{stage}"]
            axes.barh(
                positions + offset, percentages, 0.4, color=colour, label=f"{stage} propagation"
            )
        axes.set(xlabel=f"{name.capitalize()} (%)", xlim=(0, 100), ylim=(len(table) - 0.4, -0.6))
        axes.set_yticks(positions, list(map(shorten_name, table["class"])))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
