"""Write the provenance record of each result. It has no timestamp, so it is reproducible."""

import logging
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from albumevents.config import Settings
from albumevents.photo_labels.texts import Texts
from albumevents.pipeline.context import InputDigests
from albumevents.pipeline.fingerprint import digest_package
from albumevents.recognition.models.model_card import CARD, WEIGHTS
from albumevents.recognition.vocabulary import load_events
from albumevents.research.methods import Methods
from albumevents.storage.file_manifests import read_file_manifest
from albumevents.storage.files import (
    compute_digest,
    compute_file_hash,
    is_url,
    write_atomically,
    write_json,
)
from albumevents.storage.layout import EDITED
from albumevents.storage.migrations import PROVENANCE_FORMAT
from albumevents.storage.records import Provenance, read_record

log = logging.getLogger(__name__)

WITHHELD = "(withheld)"
# The settings, other than whole paths, that name the user's files.
FILE_NAME_KEYS = ("exclude", "dataset_images", "train_list", "test_list")
# The inputs of a trained model. The data set's labels are not among them, as they hold the test's.
TRAINING_INPUTS = ("catalog", "splits", "label_vectors", "events")
HASHED_INPUTS = ("catalog", "labels", "splits", "label_vectors")
URL_SECRETS = re.compile(r"(?<=://)[^/]*@|[?#].*")


def describe_run(settings: Settings, texts: Texts, digests: InputDigests) -> dict[str, Any]:
    """Return the part of a record that is known before the first stage."""
    values = settings.model_dump(mode="json", exclude={"results"})
    models = {}
    if settings.model:
        revision = compute_digest(
            [compute_file_hash(settings.model / name) for name in (CARD, WEIGHTS)]
        )
        models["trained"] = {"name": str(settings.model), "revision": revision}
    method_files = Methods(settings.methods, settings.method).custom_paths
    inputs = {
        "events": compute_digest(
            [texts["events"], texts["no_event"], load_events(settings.events)]
        ),
        "scenes": compute_digest([texts["scenes"], texts["no_scene"]]),
        "corrections": digests.corrections,
        "examples": digests.examples,
        "photo_labels": digests.photo_labels,
        "methods": {path.stem: compute_file_hash(path) for path in method_files if settings.trains},
    }
    return {
        "format": PROVENANCE_FORMAT.version,
        "code": _describe_code(),
        "seed": settings.seed,
        "models": models,
        "inputs": {name: value for name, value in inputs.items() if value},
        "settings": {key: redact_secrets(value) for key, value in values.items()},
    }


def describe_result(
    run: Provenance, networks: Mapping[str, tuple[str, str]], inputs: Mapping[str, Path]
) -> Provenance:
    """Extend the `run`'s record by the revisions of `networks` and the hashes of `inputs`."""
    models = {
        role: {"name": redact_secrets(name), "revision": revision}
        for role, (name, revision) in sorted(networks.items())
    }
    hashes = {name: compute_file_hash(path) for name, path in inputs.items()}
    return {**run, "models": models | run["models"], "inputs": hashes | run["inputs"]}


def write_record(run: Provenance, inputs: Mapping[str, Any], files: list[Path], path: Path) -> None:
    """Write to `path` the record of the result with `files`, from its rule's named `inputs`."""
    manifest_paths = map(Path, inputs.get("networks", ()))
    manifests_by_role = {
        item.name.partition(".")[0]: read_file_manifest(item) for item in manifest_paths
    }
    networks = {role: (item["name"], item["revision"]) for role, item in manifests_by_role.items()}
    tables = {name: Path(inputs[name]) for name in HASHED_INPUTS if inputs.get(name)}
    record = {**describe_result(run, networks, tables), "files": _hash_files(files, path)}
    write_json(redact_record(record) if path.with_name(CARD) in files else record, path)


@contextmanager
def updating_record(
    record: Path, files: list[Path], results: Path, corrections: str | None
) -> Iterator[None]:
    """Update `record` after the body has rewritten its `files` with other `corrections`."""
    list(back_up_edited_files(files, record, results))
    yield
    if previous := read_record(record):
        inputs = {**previous["inputs"], "corrections": corrections}
        updates = {
            "code": _describe_code(),
            "inputs": {name: item for name, item in inputs.items() if item},
        }
        write_json({**previous, **updates, "files": _hash_files(files, record)}, record)


def back_up_edited_files(files: list[Path], record: Path, results: Path) -> Iterator[Path]:
    """Copy to `edited/` each of a result's `files` whose hash differs from its `record`."""
    recorded_hashes = read_record(record).get("files", {})
    for file in filter(Path.is_file, files):
        if (content_hash := compute_file_hash(file)) != recorded_hashes.get(
            str(file.relative_to(record.parent))
        ):
            copy = (
                results
                / EDITED
                / file.relative_to(results).with_stem(f"{file.stem}.{content_hash[:8]}")
            )
            with write_atomically(copy) as temporary:
                shutil.copy2(file, temporary)
            yield copy


def remove_obsolete_files(files: Collection[Path], record: Path, results: Path) -> None:
    """Remove the files that a result had before, and that are not among its `files` now."""
    recorded_files = (record.parent / name for name in read_record(record).get("files", {}))
    obsolete_files = [
        file for file in recorded_files if file not in files and ".." not in file.parts
    ]
    for copy in back_up_edited_files(obsolete_files, record, results):
        log.warning("Warning: a manually edited result was backed up as %s", copy)
    for file in obsolete_files:
        file.unlink(missing_ok=True)


def redact_record(record: Provenance) -> Provenance:
    """Return `record` without the names of the user's files, directories and Flickr contacts."""
    settings = record["settings"]
    names = {
        **dict.fromkeys(FILE_NAME_KEYS, WITHHELD),
        "flickr": settings["flickr"] | {"users": WITHHELD},
    }
    inputs = {name: value for name, value in record["inputs"].items() if name in TRAINING_INPUTS}
    shared: Provenance = _redact_paths({**record, "inputs": inputs, "settings": settings | names})
    return shared


def _describe_code() -> dict[str, str]:
    return {"version": version("albumevents"), "package": digest_package()}


def _hash_files(files: list[Path], record: Path) -> dict[str, str]:
    return {str(file.relative_to(record.parent)): compute_file_hash(file) for file in sorted(files)}


def _redact_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_paths(item) for item in value]
    return WITHHELD if isinstance(value, str) and Path(value).is_absolute() else value


def redact_secrets(value: object) -> object:
    """Remove the credentials and the query from each URL in `value`."""
    if isinstance(value, dict):
        return {key: redact_secrets(item) for key, item in value.items()}
    return URL_SECRETS.sub("", value) if isinstance(value, str) and is_url(value) else value
