"""The evaluation's DataFrames: their means over seeds, and their CSV files."""

from decimal import Decimal
from pathlib import Path

import pandas as pd

from albumevents.storage.spreadsheet import unescape_formula, write_rows

SCORE, ANSWER = "score:", "answer:"
# The columns that hold names, which pandas would parse as numbers or missing values: `007`, `NA`.
TEXT_COLUMNS = (
    *("run", "data", "features", "method", "feature", "other_method", "other_feature", "changes"),
    *("album", "event", "events", "answer", "truth", "class", "path", "cover", "reason"),
    *("title", "title_name", "title_dates", "place", "best_guess", "runner_up", "family"),
)
# The metrics whose standard deviation over the seeds is reported too.
METRICS_WITH_SD = ("recall", "precision", "f1", "mean_average_precision", "accuracy", "auc")


def average_over_seeds(rows: pd.DataFrame, *keys: str, count: str = "seeds") -> pd.DataFrame:
    """Average `rows` over the seeds for each value of `keys`, with the seed count in the column
    `count`.
    """
    metrics = rows.columns.drop(["seed", *keys])
    groups = rows.astype(dict.fromkeys(metrics, float)).groupby(list(keys), sort=False)
    deviations = groups[[name for name in METRICS_WITH_SD if name in rows]].std().add_suffix("_sd")
    return groups[metrics].mean().join(deviations).assign(**{count: groups.size()}).reset_index()


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` as CSV, with integers and the `score:` columns at full precision."""
    cells = frame.astype(object)
    for name, values in frame.select_dtypes(float).items():
        if name.startswith(SCORE):
            cells[name] = [Decimal(repr(score)) for score in values.tolist()]
        elif (values % 1 == 0).all():
            cells[name] = values.astype(int).astype(object)
    rows = cells.where(frame.notna(), None).itertuples(index=False, name=None)
    write_rows(frame.columns, rows, path)


def read_frame(path: Path) -> pd.DataFrame:
    """Read a CSV file that `write_frame` wrote, with the columns of names as strings."""
    text = dict.fromkeys(TEXT_COLUMNS, str)
    try:
        frame = pd.read_csv(path, dtype=text, keep_default_na=False, na_values="")
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    for name in frame.columns.intersection(TEXT_COLUMNS):
        frame[name] = (
            frame[name].map(unescape_formula, na_action="ignore").astype(frame[name].dtype)
        )
    return frame
