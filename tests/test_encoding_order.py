"""The order of a full run, and what it says of its length, on synthetic catalogs."""

from collections import Counter

import numpy as np
import pytest
from grouping_support import create_daily_rows, create_photo_rows, rows_to_catalog

from albumevents import progress
from albumevents.recognition import encoding_order
from albumevents.recognition.album_index import compute_spread_order
from albumevents.recognition.encoding_order import EncodingOrder

# In one directory, an occasion of 50 photos every ten days, and an unassigned photo after the last.
ROLL = rows_to_catalog(
    [
        *create_daily_rows("2020-01-01 10:00", 200, 50, interval_days=10),
        *create_photo_rows("2030-01-01 10:00", 1),
    ]
)
NEWEST_FIRST = np.arange(10_000).reshape(200, 50)[::-1]


@pytest.mark.parametrize("block", [100_000, 5001])
def test_encoding_order_starts_with_newest_albums_then_samples_each_album(monkeypatch, block):
    monkeypatch.setattr(encoding_order, "BLOCK_ROWS", block)
    pass_indices = [np.sort(item) for item in np.split(compute_spread_order(50), [6, 19])]
    expected = [
        NEWEST_FIRST[:2],
        *(NEWEST_FIRST[2:, item] for item in pass_indices),
        np.array([10_000]),
    ]
    actual_rows = EncodingOrder.from_catalog(ROLL, "auto", 3).rows
    assert actual_rows.tolist() == np.concatenate([item.ravel() for item in expected]).tolist()


def test_order_puts_undated_albums_last_and_keeps_copies():
    dated_photos = create_photo_rows("2020-01-01 10:00", 8, "a")
    copies = [{**photo, "path": f"{photo['path']}.copy"} for photo in dated_photos]
    catalog = rows_to_catalog(
        [
            *dated_photos,
            *copies,
            *create_photo_rows(None, 8, "b"),
            *create_photo_rows("2021-01-01", 8, "c"),
        ]
    )
    albums = (
        catalog["album"].take(EncodingOrder.from_catalog(catalog, "folder", 3).rows).to_pylist()
    )
    assert "".join(albums[:24]) == "ccccccaaaaaabbbbbbccaabb"
    assert Counter(albums[24:]) == {"a": 8}


def test_advice_estimates_remaining_photos_for_each_option():
    order = EncodingOrder.from_catalog(ROLL, "auto", 3)
    # Two albums are encoded. At 2 photos/s, 6 more take 150 s, and 198 samples of 19 take 1,881 s.
    assert order.format_advice(order.rows, 100, 2).splitlines()[1:] == [
        "  `limit=8` or `--limit 8` labels the newest albums: about 2 minutes of encoding",
        "  `quick=true` or `--quick` labels all, from a sample: about 31 minutes of encoding",
    ]
    small_albums = EncodingOrder.from_catalog(
        rows_to_catalog(create_photo_rows("2020-01-01 10:00", 10)), "auto", 3
    )
    assert small_albums.format_advice(small_albums.rows, 1, 0.001) == ""


@pytest.mark.parametrize(
    ("total", "expected_output"),
    [
        (400, ""),
        (2000, "Encoding will take about 4 minutes more, at 7.5 a second."),
        (100_000, "Encoding will take about 4 hours more, at 7.5 a second.\n150 at 7.5"),
    ],
)
def test_progress_adds_advice_for_long_estimate(total, expected_output):
    assert (
        progress.format_forecast("Encoding", 150, total, 20, "{} at {}".format) == expected_output
    )


def test_progress_bar_logs_estimate_once(monkeypatch, capsys):
    monkeypatch.setattr(progress, "RATE_SAMPLE_SECONDS", 1e-9)
    with progress.create_progress_bar(
        "Encoding", 10**12, advice=lambda *_: "Try less."
    ) as progress_bar:
        for _ in range(3):
            progress_bar.update(1)
    stderr = capsys.readouterr().err
    assert (stderr.count("Encoding will take about"), stderr.count("Try less.")) == (1, 1)
