from datetime import datetime
from pathlib import Path

import pyarrow as pa
from support import read_csv

from albumevents.outputs.summary import find_new_albums, format_summary
from albumevents.outputs.tables import (
    Labels,
    build_album_table,
    build_photo_table,
    build_skipped_table,
)
from albumevents.storage import tables
from albumevents.storage.spreadsheet import write_csv


def create_table(schema, *rows):
    return pa.Table.from_pylist(
        [dict(zip(schema.names, row, strict=False)) for row in rows], schema
    )


CATALOG = create_table(
    tables.CATALOG,
    ("a/1", "a", "h1", datetime(2020, 5, 2, 9, 0, 0, 500)),
    ("a/2", "a", "bad", datetime(1999, 1, 1)),
    ("a/3", "a", "h3", datetime(2020, 5, 1, 8)),
    ("b/1", "b", "h1"),
    ("c/1", "c", "bad"),
)
EVENTS = create_table(
    tables.ALBUM_EVENTS,
    ("a", "ski", 0.91234567, "ski", "zoo", "a/3"),
    ("b", "unknown", 0.1, "zoo", "ski", "b/1"),
)
IMPORTANCE = create_table(tables.IMPORTANCE, ("a/1", "a", 0.2), ("a/3", "a", 1), ("b/1", "b", 1))


def test_albums_csv_has_expected_rows(tmp_path):
    grouped_catalog = pa.concat_tables(
        [create_table(tables.CATALOG, ("0", None, "h0")), CATALOG.take([0, 2, 3])]
    )
    labels = pa.Table.from_pylist(grouped_catalog.to_pylist(), tables.ANNOTATIONS)
    photos = build_photo_table(
        grouped_catalog, labels.append_column("place", pa.nulls(4, pa.string())), IMPORTANCE
    )
    assert photos["importance"].to_pylist() == [0.2, 1, 1, None]
    parts = create_table(tables.TITLE_PARTS, ("a", None, "May"), ("b",))
    write_csv(build_album_table(photos, EVENTS, parts, {"a": "Ischgl"}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "album,title,event,confidence,best_guess,runner_up,start,end,photos,cover,family,family_confidence,title_name,title_dates,place,suggested_event,replaced_event",
        'a,"Ski in Ischgl, May",ski,0.9123,ski,zoo,2020-05-01 08:00:00,2020-05-02 09:00:00,'
        "2,a/3,,,,May,Ischgl,,",
        "b,b,unknown,0.1,zoo,ski,,,1,b/1,,,,,,,",
    ]


def test_all_copies_of_unreadable_photo_are_skipped():
    in_scan, hidden = create_table(tables.SKIPPED, ("b/v", "video")), tables.SKIPPED.empty_table()
    skipped = build_skipped_table(CATALOG, in_scan, {"bad": "cut"}, hidden)
    assert skipped.to_pydict() == {"path": ["a/2", "b/v", "c/1"], "reason": ["cut", "video", "cut"]}


def test_csv_escapes_formula_names(tmp_path):
    names = ["=1+1", "+x", "-2", "@me", "\t=1", 'a,"b"\nc', "é=1"]
    write_csv(pa.table({"name": names, "number": [-1.5] * 7}), tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert [row["name"] for row in rows] == [f"'{name}" for name in names[:5]] + names[5:]
    assert rows[0]["number"] == "-1.5"


def test_summary_is_short_and_free_of_control_codes():
    def format_test_summary(count):
        rows = [(f"\x1b[2J{n}", "", f"event {n % 20}", 0.5, *[None] * 4, 2) for n in range(count)]
        skipped = create_table(tables.SKIPPED, *[("x", "cut")] * 3)
        labels = Labels(create_table(tables.ALBUMS, *rows), pa.nulls(2 * count + 5), skipped)
        return format_summary(
            labels, create_table(tables.CORRECTIONS), Path("/out"), synthetic=False
        )

    assert "\x1b" not in format_test_summary(1)
    assert format_test_summary(1000).startswith(
        "2,000 photos in 1,000 albums, 5 in none, 3 skipped.\n      50  event 0\n"
    )
    assert "400  of other events\nResults are in /out\n" in format_test_summary(1000)


def test_summary_lists_new_albums(tmp_path):
    def create_photo_table(**albums):
        rows = [{"album": name, "photo_hash": key} for name, keys in albums.items() for key in keys]
        return pa.Table.from_pylist([*rows, {"photo_hash": "s"}], tables.PHOTOS)

    def format_test_summary(**albums):
        rows = [
            {"album": name, "title": name.title(), "event": "zoo", "confidence": 1, "photos": 1}
            | {"end": datetime(2020, 1, day)}
            for day, name in enumerate(albums, 1)
        ]
        labels = Labels(
            pa.Table.from_pylist(rows, tables.ALBUMS),
            create_photo_table(**albums),
            create_table(tables.SKIPPED),
        )
        new_albums = find_new_albums(labels, last)
        return format_summary(
            labels, create_table(tables.CORRECTIONS), tmp_path, synthetic=False, new=new_albums
        )

    last = tmp_path / "photos.parquet"
    assert "last run" not in format_test_summary(grown="a")
    last.write_text("damaged")
    assert "last run" not in format_test_summary(grown="a")
    tables.write_table(create_photo_table(grown="a", old="bc"), last)
    assert "No album is new" in format_test_summary(grown="axyz", renamed="bc")
    summary = format_test_summary(grown="a", stray="s", fresh="bxy")
    assert "2 new albums since the last run:\n  Fresh\n  Stray\nResults" in summary
    assert "  and 8 older\n" in format_test_summary(**{f"n{n}": [str(n)] for n in range(20)})
