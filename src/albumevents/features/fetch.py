"""Locate a pretrained network on disk, or download it from the hub or a URL."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from albumevents.errors import UserError, summarize_error
from albumevents.features.backbone import MODEL_FILE_PATTERNS, Backbone, list_model_files
from albumevents.features.download import download_file
from albumevents.features.preprocessing import IMAGENET, Preprocessing
from albumevents.privacy import disable_telemetry
from albumevents.storage.files import compute_digest, compute_file_hash, is_url
from albumevents.storage.user_cache import get_cache_directory

log = logging.getLogger(__name__)

MODEL_TYPES = ("siglip", "clip")


def fetch_backbone(
    name: str, revision: str | None = None, *, setting: str = "backbone"
) -> Backbone:
    """Return the network `name`: a hub name, a URL or an absolute path. Downloads are cached.

    The revision of a network that is not on the hub is its content digest, and must equal
    `revision` if that is given. Raises `UserError` that names the configuration key `setting`.
    """
    if is_url(name) or Path(name).is_file():
        path = _fetch_checkpoint(name, setting) if is_url(name) else Path(name)
        kind = "precomputed" if path.suffix == ".parquet" else "checkpoint"
        backbone = Backbone(
            name, compute_file_hash(path)[:16], path.parent, IMAGENET, kind, path.name
        )
    else:
        backbone = _load_from_directory(name, revision, setting)
    if setting == "backbone" and backbone.kind != "transformers":
        raise UserError(f"{name} has no text encoder: set it as `image_feature`, not `backbone`.")
    if revision and backbone.revision != revision and (is_url(name) or Path(name).is_absolute()):
        raise UserError(
            f"{name} is at revision {backbone.revision}, and {revision} is needed: "
            f"set `{setting}` to the network that was used before."
        )
    return backbone


def _load_from_directory(name: str, revision: str | None, setting: str) -> Backbone:
    if (directory := Path(name)).is_absolute():
        revision = compute_digest(
            {path.name: compute_file_hash(path) for path in list_model_files(directory)}
        )
    else:
        directory = _fetch_snapshot(name, revision, setting)
        revision = directory.name
    try:
        if missing_file := _find_missing_file(directory):
            raise UserError(f"The model {name} has no {missing_file}: check `{setting}`.")
        if timm_config := _read_config(directory).get("pretrained_cfg"):
            return Backbone(name, revision, directory, Preprocessing.from_timm(timm_config), "timm")
        return Backbone(name, revision, directory, _read_preprocessing(name, directory, setting))
    except (ValueError, KeyError) as error:
        raise UserError(
            f"Cannot read the configuration of the model {name} ({error!r}): check `{setting}`."
        ) from error


def _fetch_checkpoint(url: str, setting: str) -> Path:
    path = (
        get_cache_directory()
        / "checkpoints"
        / compute_digest(url)
        / (Path(urlsplit(url).path).name or "model")
    )
    if not path.exists():
        log.info("Downloading %s, once for this user.", url)
        download_file(url, path, setting=setting)
    return path


def _fetch_snapshot(name: str, revision: str | None, setting: str) -> Path:
    disable_telemetry()
    from huggingface_hub import snapshot_download

    def download(*, offline: bool) -> Path:
        patterns = list(MODEL_FILE_PATTERNS)
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, local_files_only=offline
            )
        )

    with suppress(OSError, ValueError):
        if not _find_missing_file(directory := download(offline=True)):
            return directory
    log.info("Downloading the model %s, once for this user.", name)
    try:
        return download(offline=False)
    except Exception as error:  # The hub, its HTTP client and the disk raise unrelated types.
        cause = summarize_error(error.__cause__ or error).split(" (Request ID")[0].rstrip(".")
        raise UserError(
            f"Cannot download the model {name} ({cause}): "
            f"check the name and the connection, or set `{setting}` to a local model directory."
        ) from error


def _find_missing_file(directory: Path) -> str | None:
    """Return the first required file that `directory` lacks, as after an interrupted download."""
    weights = {"model.safetensors"}
    if (index_path := directory / "model.safetensors.index.json").exists():
        weights = set(json.loads(index_path.read_bytes())["weight_map"].values())
    patterns = ["config.json", *sorted(weights)]
    if (directory / "config.json").exists() and "pretrained_cfg" not in _read_config(directory):
        patterns += ["tokenizer.json", "tokenizer_config.json", "*processor_config.json"]
    return next((pattern for pattern in patterns if not any(directory.glob(pattern))), None)


def _read_config(directory: Path) -> Any:
    return json.loads((directory / "config.json").read_bytes())


def _read_preprocessing(name: str, directory: Path, setting: str) -> Preprocessing:
    if (model_type := _read_config(directory)["model_type"]) not in MODEL_TYPES:
        raise UserError(
            f"The model {name} is of type {model_type}: "
            f"set `{setting}` to a fixed-resolution SigLIP, SigLIP 2 or CLIP model."
        )
    # preprocessor_config.json takes precedence; processor_config.json nests the same settings.
    config = json.loads(min(directory.glob("*processor_config.json")).read_bytes())
    return Preprocessing.from_transformers(config.get("image_processor", config))
