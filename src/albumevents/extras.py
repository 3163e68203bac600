"""Checks for the optional dependencies that `pyproject.toml` declares as extras."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Literal

from albumevents.errors import UserError

Extra = Literal["gpu", "research"]

GPU_MODULES = ("torch", "torchvision", "transformers", "timm", "onnxscript")
EXTRA_MODULES: dict[Extra, tuple[str, ...]] = {
    "gpu": GPU_MODULES,
    "research": (*GPU_MODULES, "sklearn", "matplotlib", "pandas", "cv2", "requests_oauthlib"),
}
# The subset of the `gpu` extra that runs a transformers model on a GPU.
GPU_INFERENCE_MODULES = ("torch", "transformers")


def find_missing_modules(modules: Iterable[str]) -> list[str]:
    """Return the top-level `modules` that are not installed, without importing any."""
    return [module for module in modules if find_spec(module) is None]


def format_install_command(name: Extra) -> str:
    """Return the command that installs the extra `name` from a clone."""
    return f'pip install ".[{name}]"'


def require_extra(name: Extra, purpose: str, modules: Iterable[str] | None = None) -> None:
    """Raise a one-line `UserError` that names the extra `name`, unless it is installed.

    `purpose` is the subject of the message, such as "Training". `modules` limits the check to
    the part of the extra that `purpose` imports; the default is the whole extra.
    """
    if missing := find_missing_modules(EXTRA_MODULES[name] if modules is None else modules):
        raise UserError(
            f"{purpose} requires the extra albumevents[{name}] (missing: {', '.join(missing)}). "
            f"Install it with `{format_install_command(name)}`."
        )
