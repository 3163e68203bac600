"""The tables of the album evaluation as a paper prints them."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from albumevents.library.datasets.labelled import TEST, TRAIN, VALIDATION
from albumevents.recognition.models.fusion import FEATURES
from albumevents.research.evaluation.documents import Table, format_percent_note, format_range
from albumevents.research.methods import Methods, format_method_name

SCORE_HEADERS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "mean_average_precision": "mAP",
}
# More methods side by side would not fit a page.
MAX_METHOD_COLUMNS = 6


def iter_paper_tables(
    tables: Mapping[str, pd.DataFrame],
    methods: Methods,
    data: str,
    sources: Mapping[str, str],
    caveats: Sequence[str],
) -> Iterator[Table]:
    """Yield the tables for publication, built from the evaluation's `tables` on the data set
    `data`.
    """
    seed_count, first_seed = tables["runs"]["seed"].nunique(), tables["runs"]["seed"].iloc[0]
    caption_suffix = f"on the test albums of {data} {format_percent_note(seed_count)}."
    yield Table(
        "methods",
        f"Event recognition {caption_suffix}",
        tables["methods"],
        {"method": "Method", "feature": "Feature"},
        SCORE_HEADERS,
        [*caveats, *_build_notes(tables, methods, sources)],
    )
    rows, headers = _pivot_recall(tables["events"], methods.headlines[:MAX_METHOD_COLUMNS])
    caption, names = f"Recall of each event {caption_suffix}", {"event": "Event"}
    if (seed_counts := tables["events"].groupby("event")["seeds"].first()).min() < seed_count:
        caption += " Seeds: those in which the event has test albums."
        rows["seeds"], names["seeds"] = rows["event"].map(seed_counts), "Seeds"
    yield Table("events", caption, rows, names, headers, across=True)
    columns = ("event", "albums", "photos", TRAIN, VALIDATION, TEST)
    caption = f"Albums and photos of {data}, and the split of seed {first_seed}."
    rows = tables["dataset"].query(f"seed == {first_seed}")
    notes = [*caveats, "An album with several events is counted here under each."]
    yield Table("dataset", caption, rows, {name: name.capitalize() for name in columns}, {}, notes)
    if "label_loss" in tables:
        rows = tables["label_loss"].rename(columns={"feature": "event", "label_loss": "method"})
        uses = [("with", ""), ("without", "")]
        rows, headers = _pivot_recall(rows.assign(feature=""), uses)
        caption = f"Recall of AN with and without its label loss {caption_suffix}"
        yield Table("label_loss", caption, rows, {"event": "Feature"}, headers, across=True)
    if "clusters" in tables:
        rows = tables["clusters"].query(f"seed == {first_seed}")
        caption = f"H-AN's clusters and fusion weights on {data} (%, seed {first_seed})."
        weights = {name: name.capitalize() for name in FEATURES}
        yield Table("clusters", caption, rows, {"events": "Events"}, weights, across=True)


def _pivot_recall(
    events: pd.DataFrame, methods: Sequence[tuple[str, str]]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a row per event with each method's recall, and the headers of those columns."""
    columns, headers = {}, {}
    for index, (method, feature) in enumerate(methods):
        method_rows = events[(events["method"] == method) & (events["feature"] == feature)]
        for suffix in ("", "_sd"):
            columns[f"{index}{suffix}"] = method_rows.set_index("event")[f"recall{suffix}"]
        headers[str(index)] = format_method_name(method, feature)
    return pd.DataFrame(columns).sort_index().reset_index(), headers


def _build_notes(
    tables: Mapping[str, pd.DataFrame], methods: Methods, sources: Mapping[str, str]
) -> list[str]:
    overlap = tables["overlap"].query(f"split == '{TEST}'")
    albums = tables["predictions"].groupby("seed")["album"].nunique()
    notes = [
        "Each figure is a mean over events. Bold marks the best, not a significant difference.",
        *(f"{name.capitalize()}: {source}." for name, source in sources.items()),
        f"Of {format_range(albums)} test albums, "
        f"{format_range(overlap['albums_related_to_training'])} share an "
        "owner or most photos with a training album; "
        f"{format_range(overlap['photos_also_in_training'])} test photos are also in training.",
    ]
    if methods.uses_views:
        notes.append(
            "Departures from Guo et al. (2018): the sources above stand in for their Places205 and "
            "attribute networks, in H-AvS too; features are normalised; padding is masked."
        )
    return notes
