"""Load the tables, splits and features of a results directory as pandas DataFrames."""

from pathlib import Path

from albumevents.extras import require_extra

try:
    import pandas as pd
except ModuleNotFoundError:
    require_extra("research", "`albumevents.loaders`", ["pandas"])
    raise

from albumevents.errors import UserError
from albumevents.features.backbone import Backbone
from albumevents.features.store import FeatureStore
from albumevents.research.evaluation.frames import read_frame
from albumevents.storage import layout
from albumevents.storage.file_manifests import read_file_manifest
from albumevents.storage.files import compute_file_hash
from albumevents.storage.records import read_record
from albumevents.storage.tables import read_result_table, read_table


def load_results(results: Path | str, table: str = "albums") -> pd.DataFrame:
    """Return a table of the directory `results`. Raises `UserError` if it does not exist.

    `table` is the file's relative path without its extension, such as `photos` or
    `evaluation/predictions`.
    """
    directory = _resolve_directory(results)
    name = table.removesuffix(".csv").removesuffix(".parquet")
    if (path := directory / f"{name}.parquet").is_file():
        return read_result_table(path).to_pandas()
    if not (path := directory / f"{name}.csv").is_file():
        paths = [*directory.glob("*.*"), *directory.glob(f"{layout.EVALUATION}/*.*")]
        names = {
            file.relative_to(directory).with_suffix("")
            for file in paths
            if file.suffix in (".csv", ".parquet")
        }
        table_names = ", ".join(sorted(map(str, names))) or "none"
        raise UserError(f"{directory} has no table `{name}`. Available tables: {table_names}.")
    frame = read_frame(path)
    for column in frame.columns.intersection(["start", "end"]):
        frame[column] = pd.to_datetime(frame[column])
    return frame


def load_splits(results: Path | str) -> pd.DataFrame:
    """Return one row for each seed and album, with its split, owner, group and true events.

    The labels of test albums are included. Raises `UserError` if `results` has no splits.
    """
    directory = _resolve_directory(results)
    training_directory = directory / layout.TRAINING
    paths_by_seed = {
        int(path.parent.name[len("seed-") :]): path
        for path in training_directory.glob("seed-*/splits.parquet")
    }
    # An earlier run may have left the splits of other seeds.
    if settings := read_record(directory / layout.EVALUATION / layout.RECORD).get("settings"):
        seeds = range(settings["seed"], settings["seed"] + settings["repeats"])
        paths_by_seed = {seed: path for seed, path in paths_by_seed.items() if seed in seeds}
    if not paths_by_seed:
        raise UserError(f"{directory} has no splits: run the workflow with `dataset`.")
    labels = read_table(training_directory / "labels.parquet", ["album", "events"]).to_pydict()
    events = dict(zip(labels["album"], labels["events"], strict=True))
    columns = ["album", "split", "owner", "group"]
    splits = pd.concat(
        [
            read_table(paths_by_seed[seed], columns).to_pandas().assign(seed=seed)
            for seed in sorted(paths_by_seed)
        ],
        ignore_index=True,
    )
    splits["events"] = splits["album"].map(events)
    splits["event"] = splits["events"].str[0]
    return splits[["seed", *columns, "event", "events"]]


def load_features(results: Path | str, store: Path | str | None = None) -> pd.DataFrame:
    """Return the backbone embedding of each encoded photo, indexed by `album` and `path`.

    Pass `store` if the feature store is outside `results` and has moved. Raises `UserError` if the
    features cannot be found.
    """
    directory = _resolve_directory(results)
    manifest_path = directory / layout.WORK / "features/backbone.receipt.json"
    if not (
        manifest_path.is_file() and (shards := list(read_file_manifest(manifest_path)["files"]))
    ):
        raise UserError(f"{directory} has no features: run the target `features`.")
    space_names = {Path(shard).parent.name for shard in shards}
    roots = (
        [_resolve_directory(store)]
        if store
        else [Path(shards[0]).parents[1], directory / layout.STORE]
    )
    backbones = map(Backbone.load, (directory / layout.NETWORKS).glob("backbone.*receipt.json"))
    stores = [FeatureStore(root, backbone.image_space) for backbone in backbones for root in roots]
    stores = [
        feature_store
        for feature_store in stores
        if feature_store.directory.name in space_names and feature_store.directory.is_dir()
    ]
    if not stores:
        raise UserError(f"The features of {directory} are not in {roots[0]}: pass their `store`.")
    # The photos table has the detected albums, but may be left from an earlier run.
    labelled_catalog_hash = read_record(directory / layout.RECORD).get("inputs", {}).get("catalog")
    is_current = labelled_catalog_hash == compute_file_hash(directory / layout.CATALOG)
    photos = load_results(directory, "photos" if is_current else "catalog")
    photos = photos[photos["photo_hash"].isin(stores[0].locate_keys(set(photos["photo_hash"])))]
    vectors = stores[0].read_vectors(photos["photo_hash"].tolist())
    return pd.DataFrame(vectors, pd.MultiIndex.from_frame(photos[["album", "path"]]), copy=False)


def _resolve_directory(path: Path | str) -> Path:
    if not (directory := Path(path).expanduser().resolve()).is_dir():
        raise UserError(f"The directory {directory} does not exist.")
    return directory
