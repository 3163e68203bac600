"""The planning-time check that the extras which a run's settings need are installed."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from albumevents.config import Settings
from albumevents.extras import GPU_MODULES, find_missing_modules, require_extra
from albumevents.features.device import describe_unused_gpu, require_device_extra
from albumevents.privacy import disable_telemetry
from albumevents.recognition.models.model_card import ModelCard
from albumevents.storage.files import is_url

TRAINING_MODULES = ("torch", "sklearn", "matplotlib", "pandas")


def validate_extras(settings: Settings, networks: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise a one-line `UserError` that names the extra, if `settings` need a missing one.

    `networks` holds the arguments of `fetch_backbone` by role. If only a missing extra keeps
    `device=auto` from using a GPU, this prints a note to stderr.
    """
    # `research` includes `gpu`, so it comes first and one install is enough.
    if settings.crawls:
        require_extra("research", "The Flickr crawl", ["requests_oauthlib"])
    if settings.trains:
        purpose = "The demo, which trains a model," if settings.is_demo else "Training"
        require_extra("research", purpose, TRAINING_MODULES)
    if settings.photo_labels:
        require_extra("research", "Evaluation against `photo_labels`", ["matplotlib", "pandas"])
    if settings.stored_cues:
        require_extra("research", f"The cue `{settings.stored_cues[0]}`", ["cv2"])
    if settings.model and ModelCard.load(settings.model).method == "H-AN":
        require_extra("research", f"The H-AN model {settings.model}", ["torch"])
    require_device_extra(settings.device)
    for network in networks.values():
        if find_missing_modules(GPU_MODULES) and _needs_torch(network["name"], network["revision"]):
            require_extra("gpu", f"`{network['setting']}={network['name']}`")
    if note := describe_unused_gpu(settings.device):
        print(note, file=sys.stderr)


def _needs_torch(name: str, revision: str | None) -> bool:
    """Return False for SigLIP and for precomputed features. No weights are downloaded."""
    path = Path(name)
    if is_url(name) or path.is_file():
        return not name.partition("?")[0].endswith(".parquet")
    if path.is_absolute():
        try:
            return not _is_siglip_config(path / "config.json")
        except (OSError, ValueError):  # `fetch_backbone` reports the incomplete directory.
            return False
    if "siglip" in name.lower() and not name.startswith("timm/"):
        return False
    disable_telemetry()
    from huggingface_hub import hf_hub_download

    try:
        return not _is_siglip_config(Path(hf_hub_download(name, "config.json", revision=revision)))
    except Exception:  # The hub, its HTTP client and the disk each raise their own types.
        return True


def _is_siglip_config(path: Path) -> bool:
    return bool(json.loads(path.read_bytes()).get("model_type") == "siglip")
