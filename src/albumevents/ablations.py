"""The setting `ablations`: named changes to a training run."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import yaml

from albumevents.errors import UserError

# Rules must read each of these settings through a wildcard function from `select_settings`.
VARIABLE_KEYS = (
    *("preset", "image_feature", "scene_feature", "label_vectors", "time_feature", "confusion"),
    *("method", "methods", "events", "seed", "repeats", "test_share", "validation_share"),
    *("latent_sizes", "hidden_sizes", "photos_per_album", "label_loss_weight", "epochs"),
    *("damping", "fusion_step"),
)
NAME_PATTERN = re.compile(r"[A-Za-z0-9]([\w.+-]{0,58}[A-Za-z0-9])?", re.ASCII)
EXAMPLE = "`ablations: {short: {epochs: 5}}`"


def validate_ablations(
    ablations: object, base: Any, load: Callable[[Mapping[str, Any]], Any]
) -> dict[str, dict[str, Any]]:
    """Return each ablation's changes, with paths and presets resolved, or raise `UserError`.

    `load` returns the `base` settings with some changes applied.
    """
    if not isinstance(ablations, Mapping):
        raise UserError(
            f"`ablations` must map names to their settings, as in {EXAMPLE}, got {ablations!r}."
        )
    if not base.trains:
        raise UserError(
            "`ablations` apply only to training: set `dataset`, and unset `photos` and `model`."
        )
    validated, used_names = {}, {base.name.lower(): "the base run"}
    for key, changes in ablations.items():
        if isinstance(key, bool | None):
            raise UserError(f"YAML reads an ablation's name as {key}: put it in quotes.")
        try:
            if not NAME_PATTERN.fullmatch(name := str(key)):
                raise UserError(
                    "The name must have up to 60 ASCII letters and digits, with any of `_.+-` "
                    "between them."
                )
            if name.lower() in used_names:
                raise UserError(
                    f"The name is already used by {used_names[name.lower()]}: choose another."
                )
            validated[name] = _resolve_changes(changes, base, load)
        except UserError as error:
            raise UserError(f"Ablation {name!r}: {error}") from None
        used_names[name.lower()] = f"{name!r} but for letter case"
    return validated


def validate_unique_keys(text: bytes, config_file: str) -> None:
    """Raise `UserError` if the YAML `text` repeats a key in `ablations`: YAML keeps the last."""
    root = yaml.compose(text, yaml.SafeLoader)
    blocks = [entry for entry in _get_mapping_entries(root) if entry[0].value == "ablations"]
    runs = [entry for _, block in blocks for entry in _get_mapping_entries(block)]
    for entries in (blocks, runs, *(_get_mapping_entries(changes) for _, changes in runs)):
        line_by_key: dict[object, int] = {}
        for key, _ in entries:
            name = yaml.safe_load(yaml.serialize(key))  # `0.1` and `0.10` are one name.
            if name in line_by_key:
                raise UserError(
                    f"{config_file}, line {key.start_mark.line + 1}: `{key.value}` is on "
                    f"line {line_by_key[name]} too: rename or remove one."
                )
            line_by_key[name] = key.start_mark.line + 1


def _get_mapping_entries(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return the key and value nodes of a mapping `node`, except for the merge key `<<`."""
    entries = node.value if isinstance(node, yaml.MappingNode) else []
    return [(key, value) for key, value in entries if key.value != "<<"]


def _resolve_changes(
    changes: object, base: Any, load: Callable[[Mapping[str, Any]], Any]
) -> dict[str, Any]:
    if not (isinstance(changes, Mapping) and changes):
        raise UserError(f"It must override at least one setting, as in {EXAMPLE}.")
    # A crawl's `events` choose its albums.
    variable_keys = [key for key in VARIABLE_KEYS if not (key == "events" and base.crawls)]
    for key in changes:
        if key in type(base).model_fields and key not in variable_keys:
            raise UserError(
                f"`{key}` cannot vary between ablations: use a separate run and `results` "
                f"directory. Settings that can vary: {', '.join(variable_keys)}."
            )
    # Snakemake's `--config` gives each value as text.
    settings = load(
        {str(key): None if value == "null" else value for key, value in changes.items()}
    )
    changed_keys = (key for key in variable_keys if getattr(settings, key) != getattr(base, key))
    return {key: getattr(settings, key) for key in (*changes, *changed_keys)}
