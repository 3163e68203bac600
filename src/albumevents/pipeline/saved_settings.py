"""The settings that a results directory saves for its library, and that later runs inherit."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from albumevents.config import PRESETS, Settings, load_settings
from albumevents.errors import UserError
from albumevents.locations import resolve_path
from albumevents.pipeline.context import PATH_KEYS, to_json
from albumevents.progress import replace_unprintable
from albumevents.research.methods import ALL, validate_methods
from albumevents.storage import layout
from albumevents.storage.files import write_json
from albumevents.storage.migrations import SAVED_SETTINGS_FORMAT
from albumevents.storage.records import read_record

# These describe one run or one machine, and not the library, so they are never saved.
SINGLE_RUN_KEYS = frozenset(
    ["results", "dataset", "limit", "quick", "sidecar_action", "device", "batch_size", "shards"]
)
# These are known to be valid only after the networks have been fetched.
NETWORK_KEYS = ("backbone", "backbone_revision", "image_feature", "scene_feature")


def resolve_settings(requested_values: Mapping[str, Any]) -> Settings:
    """Validate `requested_values`, on top of the settings that its results directory has saved.

    A value of None selects the setting's default. Raises `UserError` for invalid input.
    """
    inherited = get_inherited_settings(requested_values)
    values = {
        k: v for k, v in requested_values.items() if v is not None or k not in Settings.model_fields
    }
    try:
        return load_settings(inherited | values)
    except UserError as error:
        if key := next((key for key in inherited if f"`{key}`" in str(error)), None):
            raise UserError(
                f"{error} `{key}` is a saved setting: `{key}=null` resets it."
            ) from None
        raise


def get_inherited_settings(requested_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the saved settings not in `requested_values`; none for a data set or the demo."""
    if requested_values.get("dataset") or (
        "photos" in requested_values and requested_values["photos"] is None
    ):
        return {}
    try:
        results = resolve_path(requested_values.get("results") or "results")
    except ValueError:  # `load_settings` reports it.
        return {}
    saved = read_saved_settings(results)
    if "backbone" in requested_values and requested_values["backbone"] != saved.get("backbone"):
        saved.pop("backbone_revision", None)  # It is a revision of the previous network.
    return {key: value for key, value in saved.items() if key not in requested_values}


def read_saved_settings(results: Path) -> dict[str, Any]:
    """Return the library's settings that differ from their defaults, with absolute paths.

    Results without a settings file, such as those of 0.4.0, have them in their records.
    """

    def parse_document(document: dict[str, Any]) -> dict[str, Any]:
        values = {k: v for k, v in document["settings"].items() if k not in SINGLE_RUN_KEYS}
        return values | {key: str(results / values[key]) for key in PATH_KEYS & values.keys()}

    with suppress(FileNotFoundError, NotADirectoryError):
        return SAVED_SETTINGS_FORMAT.read_json(
            results / layout.SAVED_SETTINGS,
            parse_document,
            recovery=f"delete it, and the settings in {layout.RECORD} apply",
        )
    for name in (layout.RECORD, layout.CATALOG_RECORD):
        if (values := read_record(results / name).get("settings", {})).get("photos"):
            return _select_library_settings(values)
    return {}


def save_settings(settings: Settings, overrides: Mapping[str, Any] | None = None) -> str:
    """Save the `settings` of a photo directory, and return a line that names those that changed.

    `overrides` replace some values, with None for the default. Any other run saves nothing.
    """
    if not settings.photos:
        return ""
    results, previous = settings.results, read_saved_settings(settings.results)
    values = _select_library_settings(json.loads(to_json(settings)) | dict(overrides or {}))
    if values != previous or not (results / layout.SAVED_SETTINGS).exists():
        relative_paths = {  # This lets the results directory be moved.
            key: str(Path(values[key]).relative_to(results))
            for key in PATH_KEYS & values.keys()
            if Path(values[key]).is_relative_to(results)
        }
        document = {"format": SAVED_SETTINGS_FORMAT.version, "settings": values | relative_paths}
        write_json(document, results / layout.SAVED_SETTINGS)
    changes = [
        f"{key} from {_format_value(previous.get(key))} to {_format_value(values.get(key))}"
        for key in Settings.model_fields
        if previous and previous.get(key) != values.get(key)
    ]
    return (
        replace_unprintable(f"Changed the saved settings: {'; '.join(changes)}.") if changes else ""
    )


def describe_inherited_settings(requested_values: Mapping[str, Any]) -> str:
    """Return a line that lists the saved settings not in `requested_values`, or "" if none."""
    pairs = [f"{k}={_format_value(v)}" for k, v in get_inherited_settings(requested_values).items()]
    return replace_unprintable(f"Using the saved settings: {', '.join(pairs)}.") if pairs else ""


def remove_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the validated JSON `values` that differ from their preset's defaults."""
    preset = PRESETS[values.get("preset") or "default"]
    defaults = json.loads(to_json(Settings.model_construct(**preset)))
    defaults["methods"] = validate_methods([ALL], [], values.get("method") or preset["method"])
    return {k: values[k] for k in defaults if values.get(k) not in (None, defaults[k])}


def _select_library_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in remove_defaults(values).items() if k not in SINGLE_RUN_KEYS}


def _format_value(value: object) -> str:
    """Format `value` for display, removing any credentials from a URL."""
    from albumevents.pipeline.provenance import redact_secrets

    if value is None:
        return "the default"
    value = redact_secrets(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
