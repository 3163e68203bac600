"""The base run and its ablations in one table, with a paired test of each difference."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from albumevents.research.evaluation.comparisons import (
    COMPARISON_COLUMNS,
    adjust_holm,
    compare_methods,
)
from albumevents.research.evaluation.documents import Table, format_percent_note
from albumevents.research.evaluation.frames import SCORE, write_frame
from albumevents.research.evaluation.tables import METHOD
from albumevents.research.methods import format_method_name
from albumevents.storage.files import write_text

TEST_ALBUM_COLUMNS = ["seed", "album", "event", "group"]


def write_ablations(
    output_directory: Path,
    tables: Mapping[str, pd.DataFrame],
    changes: Mapping[str, Mapping[str, Any]],
    headlines: Sequence[Sequence[str]],
) -> str:
    """Write the tables that compare the runs, and return a summary for the terminal.

    `tables` have the rows of every run, starting with the base run. `changes` has each ablation's
    settings, and `headlines` the methods and features to print.
    """
    base = tables["methods"]["run"].iloc[0]
    methods = tables["methods"].merge(compare_with_base(tables["predictions"], base), "left")
    descriptions = {run: _format_changes(settings) for run, settings in changes.items()}
    methods.insert(0, "changes", methods["run"].map(descriptions))
    for name, table in {**tables, "methods": methods}.items():
        write_frame(table[["run", *table.columns.drop("run")]], output_directory / f"{name}.csv")
    summary_table = _build_summary_table(
        methods, [(method, feature) for method, feature in headlines], descriptions
    )
    write_text(summary_table.to_markdown(), output_directory / "methods.md")
    write_text(summary_table.to_latex(base), output_directory / "methods.tex")
    columns = ["shown", "run", "recall", "difference", "p"]
    lines = summary_table.rows[columns].to_string(
        index=False, header=["Method", "Run", "Recall", "Points", "p"], float_format="{:.3f}".format
    )
    return f"{lines}\nThe ablations' tables are in {output_directory.absolute()}\n"


def compare_with_base(predictions: pd.DataFrame, base: str) -> pd.DataFrame:
    """Return a paired test against the run `base` for each method of each comparable run."""
    # With a given split, other seeds have the same test albums. They pair up in their order.
    ranks = predictions.groupby("run")["seed"].rank(method="dense")
    ordered = predictions.assign(seed=ranks).sort_values(TEST_ALBUM_COLUMNS)
    groups = ordered.groupby(["run", _get_display_names(ordered)])
    rows_by_run = {key: rows.reset_index(drop=True) for key, rows in groups}
    outputs = ["answer", *(name for name in predictions if name.startswith(SCORE))]
    rows = []
    for (run, name), run_rows in rows_by_run.items():
        base_rows, method = rows_by_run.get((base, name)), run_rows.loc[0, METHOD]
        if (
            run != base
            and base_rows is not None
            and run_rows[TEST_ALBUM_COLUMNS].equals(base_rows[TEST_ALBUM_COLUMNS])
        ):
            statistics = compare_methods(pd.concat([run_rows, base_rows]), ["run"]).iloc[0][
                list(COMPARISON_COLUMNS)
            ]
            rows.append((run, *method, run_rows[outputs].equals(base_rows[outputs]), *statistics))
    table = pd.DataFrame(rows, columns=["run", *METHOD, "same_as_base", *COMPARISON_COLUMNS])
    # A method that the ablation leaves unchanged does not count as a test.
    is_tested, table["p_holm"] = ~table["same_as_base"].astype(bool), np.nan
    table.loc[is_tested, "p_holm"] = adjust_holm(table.loc[is_tested, "p_value"].to_numpy(float))
    return table.rename(columns={"only_other_right": "only_base_right"})


def _build_summary_table(
    methods: pd.DataFrame, headlines: list[tuple[str, str]], descriptions: Mapping[str, str]
) -> Table:
    """Build the table of the headline methods that an ablation changes, with a row for each run."""
    by_method = methods.assign(shown=_get_display_names(methods)).groupby("shown")
    groups = [
        by_method.get_group(name) for name in dict.fromkeys(starmap(format_method_name, headlines))
    ]
    changed = [
        g for g in groups if (g["run"].isin(descriptions) & g["same_as_base"].ne(True)).any()
    ]
    rows = pd.concat(changed or groups)
    differences = rows["recall_difference"].astype(float)
    rows = rows.assign(
        difference=[f"{100 * value:+.1f}" if pd.notna(value) else "" for value in differences],
        p=[_format_p_value(value) for value in rows["p_value"]],
    )
    rows.loc[rows["same_as_base"].eq(True), ["difference", "p"]] = ["same", ""]
    seeds = set(rows["seeds"])
    deviation_note = (
        format_percent_note(*seeds) if len(seeds) == 1 else "(%, mean ± SD over each run's seeds)"
    )
    notes = [
        "Bold marks each method's best run, not a significant difference.",
        "Points are the recall's difference from the first run, and p is that of a paired test, "
        "not corrected for the number of tests. Both are blank where the test albums differ, "
        "or the first run lacks the method.",
        *(f"{run}: {text}." for run, text in descriptions.items()),
    ]
    return Table(
        "ablations",
        f"Ablations on the test albums of {methods['data'].iloc[0]} {deviation_note}.",
        rows,
        {"shown": "Method", "run": "Run"},
        {"precision": "Precision", "recall": "Recall", "f1": "F1"},
        notes,
        within="shown",
        after={"difference": "Points", "p": "p"},
    )


def _get_display_names(rows: pd.DataFrame) -> pd.Series:
    """Return each row's display name, in which `model` is one method whatever its feature."""
    return pd.Series(starmap(format_method_name, rows[METHOD].to_numpy()), rows.index)


def _format_p_value(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _format_changes(changes: Mapping[str, Any]) -> str:
    return "; ".join(f"{key}={value}".replace("'", "") for key, value in changes.items())
