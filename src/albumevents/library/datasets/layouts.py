"""Read a labelled data set, detecting its layout: event directories, PEC, CUFED or a CSV file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from albumevents.errors import UserError
from albumevents.library.csv_document import clean_name, read_csv_rows
from albumevents.library.datasets.labelled import (
    EMBEDDING_ALBUMS_CSV,
    EMBEDDINGS,
    SPLIT_NAMES,
    TEST,
    TRAIN,
    AlbumMember,
    Dataset,
    LabelledAlbum,
    raise_if_problems,
)
from albumevents.library.datasets.labelled_csv import read_labelled_csv
from albumevents.library.labels import UNKNOWN
from albumevents.library.listing import list_directory

CUFED_LABELS = "event_type.json"


def read_dataset(
    dataset: Path | str,
    *,
    exclude: Sequence[str] = (),
    dataset_images: str | None = None,
    train_list: str = "train.txt",
    test_list: str = "test.txt",
) -> Dataset:
    """Read the data set in the directory or CSV file `dataset`, detecting its layout.

    `dataset_images`, `train_list` and `test_list` are relative to a PEC or CUFED directory.
    `exclude` has globs to omit. Raises `UserError` if the data set is missing or invalid.
    """
    root = Path(dataset)
    embedding_csv = _find_embedding_csv(root)
    if exclude and (embedding_csv or root.is_file()):
        raise UserError("`exclude` does not apply to a CSV file: remove those rows instead.")
    if embedding_csv:
        from albumevents.library.datasets.embedded import read_embedding_dataset  # Needs Arrow.

        return read_embedding_dataset(embedding_csv)
    if root.is_file():
        return read_labelled_csv(root)
    if not root.is_dir():
        raise UserError(f"The data set {root} does not exist: check `dataset`.")
    image_directory = root / (dataset_images or ("images" if (root / "images").is_dir() else ""))
    if (root / CUFED_LABELS).is_file():
        return read_cufed(root, image_directory, exclude)
    for directory in (root, root / "meta"):
        split_lists = {TRAIN: directory / train_list, TEST: directory / test_list}
        if any(path.is_file() for path in split_lists.values()):
            return read_pec(root, image_directory, split_lists, exclude)
    return read_event_directories(root, exclude)


def _find_embedding_csv(path: Path) -> Path | None:
    """Return the CSV file of the embedding data set at `path`, or None for another layout.

    `path` may be the data set's directory or either of its files.
    """
    directory = path if path.is_dir() else path.parent
    csv_path = (
        directory / EMBEDDING_ALBUMS_CSV if path in (directory, directory / EMBEDDINGS) else path
    )
    if not (directory / EMBEDDINGS).is_file():
        return None
    if not csv_path.is_file():
        if path == directory and any(child.is_dir() for child in directory.iterdir()):
            return None
        raise UserError(
            f"The CSV file {csv_path}, which must label the albums of {EMBEDDINGS}, does not exist."
        )
    # A data set of photos may have precomputed features of that name beside it.
    has_paths = any("path" in row for _, row in read_csv_rows(csv_path, ("album", "event")))
    return None if has_paths else csv_path


def read_event_directories(root: Path, exclude: Sequence[str]) -> Dataset:
    """Read the layout `<event>/<album>/…` in `root`, optionally under `train/` and `test/`."""
    listing = list_directory(root, exclude, key="dataset")
    top_directories = {photo.path.split("/")[0] for photo in listing.photos}
    non_split_names = sorted(
        top_directory
        for top_directory in top_directories
        if top_directory.lower() not in SPLIT_NAMES
    )
    # A split name such as `training` is an event, unless it has two directory levels below it.
    has_splits = not non_split_names or any(
        top_directory.lower() in SPLIT_NAMES and len(subpath) > 2
        for top_directory, *subpath in (photo.path.split("/") for photo in listing.photos)
    )
    if has_splits:
        raise_if_problems(
            root,
            [
                f"`{top_directory}` is not train, validation or test"
                for top_directory in non_split_names
            ],
        )
    depth = 3 if has_splits else 2
    dataset, problems = Dataset(root, skipped=listing.skipped), []
    for photo in listing.photos:
        directories = photo.path.split("/")[:-1][:depth]
        if len(directories) < depth:
            problems.append(f"`{photo.path}` is not in a directory <event>/<album>/")
        elif directories[-2].casefold() == UNKNOWN:
            problems.append(f"`{photo.path}`: `{UNKNOWN}` cannot be an event's name")
        else:
            split = SPLIT_NAMES[directories[0].lower()] if has_splits else None
            dataset.albums.setdefault(
                "/".join(directories), LabelledAlbum([clean_name(directories[-2])], split)
            )
            dataset.members.append(AlbumMember("/".join(directories), photo))
    raise_if_problems(root, problems)
    return dataset


def read_pec(
    root: Path, image_directory: Path, split_lists: Mapping[str, Path], exclude: Sequence[str]
) -> Dataset:
    """Read the PEC layout. `split_lists` maps each split to a file of `<event>/<album>` lines.

    Each line names a directory under `image_directory`.
    """
    albums: dict[str, LabelledAlbum] = {}
    for split, path in split_lists.items():
        problems = []
        for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if name := line.strip().replace("\\", "/").strip("/"):
                if name.count("/") != 1:
                    problems.append(f"line {line_number}: `{name}` is not <event>/<album>")
                elif (
                    albums.setdefault(name, LabelledAlbum([name.split("/")[0]], split)).split
                    != split
                ):
                    problems.append(f"line {line_number}: `{name}` is in both lists")
        raise_if_problems(path, problems)
    return _build_dataset(root, image_directory, albums, exclude)


def read_cufed(root: Path, image_directory: Path, exclude: Sequence[str]) -> Dataset:
    """Read the CUFED layout: the labels and any importance scores in `root`, and the photos."""
    labels = _read_json_lists(root / CUFED_LABELS)
    invalid_albums = [
        name for name, events in labels.items() if {type(event) for event in events} != {str}
    ]
    raise_if_problems(
        root / CUFED_LABELS, [f"album `{name}` has no event names" for name in invalid_albums]
    )
    albums = {
        name: LabelledAlbum(list(dict.fromkeys(events)), owner=name.partition("_")[2] or None)
        for name, events in labels.items()
    }
    dataset = _build_dataset(root, image_directory, albums, exclude)
    if (scores_path := root / "image_importance.json").is_file():
        members_by_id = {member.file.path.rpartition(".")[0]: member for member in dataset.members}
        try:
            for _, photo, score in (
                row for rows in _read_json_lists(scores_path).values() for row in rows
            ):
                if member := members_by_id.get(photo):
                    dataset.importance[member.album, member.file.path] = float(score)
        except (ValueError, TypeError):
            raise UserError(
                f"{scores_path}: each photo must be [url, album/photo, score]."
            ) from None
    return dataset


def _build_dataset(
    root: Path, image_directory: Path, albums: dict[str, LabelledAlbum], exclude: Sequence[str]
) -> Dataset:
    listing = list_directory(image_directory, exclude, key="dataset_images")
    dataset = Dataset(image_directory, albums, skipped=listing.skipped)
    for photo in listing.photos:
        if (album := photo.path.rpartition("/")[0]) in albums:
            dataset.members.append(AlbumMember(album, photo))
        else:
            dataset.skipped.append((photo.path, "not in an album that the data set lists"))
    missing_albums = sorted(albums.keys() - {member.album for member in dataset.members})
    raise_if_problems(
        root, [f"album `{name}` has no photos under {image_directory}" for name in missing_albums]
    )
    return dataset


def _read_json_lists(path: Path) -> dict[str, list[Any]]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not JSON: {error}.") from None
    if not isinstance(content, dict) or not all(
        isinstance(value, list) for value in content.values()
    ):
        raise UserError(f"{path} must map each album to a list.")
    return content
