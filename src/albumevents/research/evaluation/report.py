"""Write the evaluation directory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from albumevents.research.evaluation import contact_sheets, figures
from albumevents.research.evaluation.documents import format_range
from albumevents.research.evaluation.experiment import Experiment
from albumevents.research.evaluation.figures import Page, write_figures
from albumevents.research.evaluation.frames import ANSWER, write_frame
from albumevents.research.evaluation.paper_tables import iter_paper_tables
from albumevents.research.evaluation.tables import build_confusion_matrices, build_evaluation_tables
from albumevents.research.methods import COARSE, Methods, format_file_stem, format_method_name
from albumevents.storage.files import write_text

MAX_SUMMARY_LINES = 10


def describe_feature_sources(
    settings: Mapping[str, Any], networks: Mapping[str, Any], methods: Methods
) -> dict[str, str]:
    """Describe the source of each feature that `methods` use, by the feature's name."""
    descriptions = {
        role: f"{network.name} at {network.revision[:12]}" for role, network in networks.items()
    }
    backbone = descriptions["backbone"]
    views = {
        "image": descriptions.get("image", backbone),
        "scene": descriptions.get("scene", f"scene names scored by {backbone}"),
        "attribute": f"tags scored by {backbone}",
        "time": f"{settings['time_feature']} vector",
        "label vectors": settings["label_vectors"],
    }
    return {"embedding": backbone, **(views if methods.uses_views else {})}


def add_source_columns(
    table: pd.DataFrame, sources: Mapping[str, str], *, data: str, run: str
) -> pd.DataFrame:
    """Return `table` with the columns `data`, `features` and `run` added."""
    features = "; ".join(f"{name}: {text}" for name, text in sources.items())
    return table.assign(data=data, features=features, run=run)


def write_evaluation(
    output_directory: Path,
    experiments: Sequence[Experiment],
    importance: pa.Table,
    sources: Mapping[str, str],
    *,
    run: str,
    data: str,
    photos: Path | None,
) -> str:
    """Write all tables and figures, and return a summary for the terminal.

    `photos` is the data set's root directory, or None for a data set of embeddings.
    """
    methods = experiments[0].methods
    tables, matrices = (
        build_evaluation_tables(experiments, importance),
        build_confusion_matrices(experiments),
    )
    csv_tables = tables | {
        f"confusion/{format_file_stem(*row)}": matrix.add_prefix(ANSWER).reset_index(names="event")
        for row, matrix in matrices.items()
    }
    for name, frame in csv_tables.items():
        write_frame(
            add_source_columns(frame, sources, data=data, run=run), output_directory / f"{name}.csv"
        )
    caveats = list(_iter_caveats(experiments))
    for table in iter_paper_tables(tables, methods, data, sources, caveats):
        write_text(table.to_latex(run), output_directory / f"{table.name}.tex")
        if table.name == "methods":
            write_text(table.to_markdown(), output_directory / "methods.md")
    write_figures(
        dict(_iter_figures(experiments[0], tables, matrices, data, photos)), output_directory, run
    )

    seeds = f", as a mean over {len(experiments)} seeds" * (len(experiments) > 1)
    albums = format_range(len(experiment.test_indices) for experiment in experiments)
    lines = [f"Recall on {albums} test albums of {data}{seeds}:"]
    listed_methods = methods.rows if len(methods.rows) <= MAX_SUMMARY_LINES else methods.headlines
    width = max(10, *(len(format_method_name(*name)) for name in listed_methods))
    lines += [
        f"  {format_method_name(*name):{width}} {row.recall:.3f}  "
        f"({row.recall_low:.2f} to {row.recall_high:.2f})"
        for name, row in tables["methods"].set_index(["method", "feature"]).iterrows()
        if name in listed_methods
    ]
    return "\n".join(
        [*lines, *caveats, f"Tables and figures are in {output_directory.absolute()}", ""]
    )


def _iter_caveats(experiments: Sequence[Experiment]) -> Iterator[str]:
    first, event_count = experiments[0], len(experiments[0].corpus.events)
    if excluded := first.excluded_count:
        album_count = excluded + len(first.corpus.splits)
        yield f"Left out as unknown, too rare or unreadable: {excluded} of {album_count} albums."
    tested_event_counts = [
        len(set(experiment.get_truth(experiment.test_indices).first_events))
        for experiment in experiments
    ]
    if min(tested_event_counts) < event_count:
        yield (
            f"Only {format_range(tested_event_counts)} of the {event_count} events have test "
            "albums and enter the means."
        )


def _iter_figures(
    experiment: Experiment,
    tables: Mapping[str, pd.DataFrame],
    matrices: Mapping[tuple[str, str], pd.DataFrame],
    data: str,
    photos: Path | None,
) -> Iterator[tuple[str, list[Page]]]:
    seed_count = tables["runs"]["seed"].nunique()
    source = f"of {data}" + f", over {seed_count} seeds" * (seed_count > 1)
    figure = figures.plot_method_recall(tables["methods"])
    yield "methods.png", [Page(figure, f"Recall of each method on the test albums {source}.")]
    pages = []
    for row in experiment.methods.headlines:
        name = format_method_name(*row)
        figure = figures.plot_confusion_matrix(
            matrices[row], f"Answer of {figures.shorten_name(name, 16)}"
        )
        pages.append(Page(figure, f"Confusion of {name} on the test albums {source}."))
    if experiment.methods.includes_any("H-AN"):
        figure = figures.plot_confusion_matrix(matrices[COARSE, ""], "Coarse network's answer")
        pages.append(Page(figure, f"Confusion of the coarse network on training albums of {data}."))
    yield "confusion.png", pages
    if "accuracy_by_m" in tables:
        figure = figures.plot_accuracy_by_m(tables["accuracy_by_m"])
        caption = f"Accuracy of AN against m on the validation albums {source}."
        yield "accuracy_by_m.png", [Page(figure, caption)]
    if "learning_curve" in tables:
        figure = figures.plot_learning_curve(tables["learning_curve"])
        caption = f"Learning curve of the refined model on the test albums {source}."
        yield "learning_curve.png", [Page(figure, caption)]
    if photos and experiment.methods.includes_any("AN"):
        caption = f"The photos with most and least of AN's attention in test albums of {data}."
        yield (
            "attention.jpg",
            [Page(contact_sheets.draw_attention_sheet(experiment, photos), caption)],
        )
    if photos:
        caption = f"Misclassified test albums of {data}, the surest mistakes first."
        yield "mistakes.jpg", [Page(contact_sheets.draw_mistake_sheet(experiment, photos), caption)]
