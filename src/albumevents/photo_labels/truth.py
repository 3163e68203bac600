"""Load photo labels from a CSV file, and split its collections into training and evaluation."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from albumevents.library.csv_values import PhotoFinder
from albumevents.library.datasets.labelled import TEST, raise_if_problems
from albumevents.library.datasets.labelled_csv import read_labelled_csv
from albumevents.library.datasets.photo_labels import parse_photo_labels, read_photo_label_csv
from albumevents.storage.tables import PHOTO_LABELS


def match_labels(
    csv_path: Path,
    grouped: pa.Table,
    splits: pa.Table | None,
    *,
    root: Path,
    is_dataset: bool,
    seed: int,
) -> pa.Table:
    """Return the table `PHOTO_LABELS` for the photos of `grouped` that `csv_path` labels.

    Test albums are held out, or else a random half of the albums, as in the paper. Raise
    `UserError` if `csv_path` names a file that does not exist.
    """
    photos = grouped.select(["path", "album", "photo_hash"]).to_pylist()
    finder = PhotoFinder([photo["path"] for photo in photos], root, csv_path)
    dataset = read_labelled_csv(csv_path) if is_dataset else None
    by_field = (
        parse_photo_labels(csv_path, dataset.photo_rows)
        if dataset
        else read_photo_label_csv(csv_path)
    )
    rows, problems = [], set()
    for field, labels in by_field.items():
        matched_paths = {path: finder.find_photo(path) for path in labels}
        by_path = {matched_paths[path]: names for path, names in labels.items()}
        rows += [
            {**photo, "field": field, "labels": by_path[photo["path"]]}
            for photo in photos
            if photo["path"] in by_path
        ]
        # A file that exists was skipped or excluded, and is just not evaluated.
        problems |= {
            f"there is no photo `{path}`"
            for path, photo in matched_paths.items()
            if not (photo or (root / path).exists() or (csv_path.parent / path).exists())
        }
    raise_if_problems(csv_path, sorted(problems))
    if splits:
        test_albums = {row["album"] for row in splits.to_pylist() if row["split"] == TEST}
    else:
        dataset_albums = dataset.albums if dataset else {}
        test_albums = {name for name, album in dataset_albums.items() if album.split == TEST}
    if not test_albums:
        albums = sorted({row["album"] for row in rows} - {None})
        test_albums = set(np.random.default_rng(seed).permutation(albums)[len(albums) // 2 :])
    for row in rows:
        row["held_out"] = row["album"] is None or row["album"] in test_albums
    return pa.Table.from_pylist(rows, PHOTO_LABELS)
