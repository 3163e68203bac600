"""Pretrained networks as torch modules. The import takes seconds, so import it lazily."""

import json
import re
from pathlib import Path
from typing import Any

import torch

from albumevents.features.backbone import Backbone, create_load_error
from albumevents.features.legacy_checkpoint import load_legacy_checkpoint
from albumevents.features.store import Vectors
from albumevents.privacy import disable_telemetry

# Before 2018, torchvision's DenseNet had `norm.1` for `norm1` and `conv.2` for `conv2`.
OLD_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")
ZIP_SIGNATURE = b"PK\x03\x04"


class ImageTower(torch.nn.Module):
    """Maps uint8 pixels of shape (photos, side, side, 3) to unnormalized features."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        model = _load_model(backbone)
        self.has_pooler = backbone.kind == "transformers"
        self.vision = model.vision_model if self.has_pooler else model
        self.projection = getattr(model, "visual_projection", torch.nn.Identity())
        mean, std = backbone.preprocessing.mean, backbone.preprocessing.std
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(3, 1, 1)))
        self.register_buffer("shift", (torch.tensor(mean) / torch.tensor(std)).view(3, 1, 1))
        self.eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        values = pixels.permute(0, 3, 1, 2).to(self.scale.dtype) * self.scale - self.shift
        output = self.vision(values)
        embeddings: torch.Tensor = (
            self.projection(output.pooler_output) if self.has_pooler else output
        )
        return embeddings


class TextTower:
    """A text encoder that runs in float32 on the CPU, so vectors do not depend on the device."""

    def __init__(self, backbone: Backbone, threads: int) -> None:
        torch.set_num_threads(threads)
        self._model = _load_model(backbone)
        from transformers import AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(backbone.directory)
        self.scale: float = self._model.logit_scale.exp().item()
        self.bias: float | None = None
        if hasattr(self._model, "logit_bias"):
            self.bias = self._model.logit_bias.item()

    @torch.inference_mode()
    def encode(self, texts: list[str]) -> Vectors:
        """Return unit vectors of shape (texts, dimensions)."""
        # SigLIP was trained on padded text without a mask, and reads the last position.
        token_count = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            texts,
            padding="max_length",
            max_length=token_count,
            truncation=True,
            return_tensors="pt",
        )
        vectors = self._model.get_text_features(input_ids=tokens.input_ids).pooler_output
        return torch.nn.functional.normalize(vectors).numpy()


def _load_model(backbone: Backbone) -> Any:
    disable_telemetry()
    model_path = backbone.directory / (backbone.file or "")
    loaders = {"transformers": _load_transformers, "timm": load_timm, "checkpoint": load_checkpoint}
    try:
        return loaders[backbone.kind](model_path).eval()
    except Exception as error:
        raise create_load_error(backbone, error) from error


def _load_transformers(directory: Path) -> Any:
    from transformers import AutoModel
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, loading_info = AutoModel.from_pretrained(
        directory, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if missing := loading_info["missing_keys"]:  # transformers would initialize these randomly.
        raise ValueError(f"no weights for {min(missing)}")
    return model


def load_timm(directory: Path) -> Any:
    """Load the timm model in `directory` without its classifier layer."""
    import safetensors.torch
    import timm

    config = json.loads((directory / "config.json").read_bytes())
    options = {"num_classes": config["num_classes"], **config.get("model_args", {})}
    network: Any = timm.create_model(config["architecture"], **options)
    network.load_state_dict(safetensors.torch.load_file(directory / "model.safetensors"))
    network.reset_classifier(0)
    return network


def load_checkpoint(path: Path) -> Any:
    """Load a torchvision classifier from a Places365 checkpoint or a bare state dict.

    The last linear layer is removed, which leaves fc7 for VGG-16 and AlexNet. Raises `ValueError`
    if neither the checkpoint nor its file name gives the architecture.
    """
    import torchvision

    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
    if is_zip or path.suffix == ".safetensors":
        saved = torch.load(path, map_location="cpu", weights_only=True)
    else:
        saved = load_legacy_checkpoint(path)
    # `DataParallel` puts `module.` before the keys, or in their middle for AlexNet and VGG.
    weights = {
        key.replace("module.", ""): value for key, value in saved.get("state_dict", saved).items()
    }
    weights = {OLD_DENSE_LAYER.sub(r"\1", key): value for key, value in weights.items()}
    architectures = torchvision.models.list_models(torchvision.models)
    matching_names = (
        name for name in architectures if re.match(rf"{name}(?![0-9a-z])", path.name.lower())
    )
    architecture = saved.get("arch") or max(matching_names, key=len, default=None)
    if architecture not in architectures:
        raise ValueError(
            "the file name must start with a torchvision architecture, such as alexnet, "
            f"got {path.name!r}"
        )
    *_, last_bias = weights.values()
    network = torchvision.models.get_model(architecture, num_classes=len(last_bias))
    network.load_state_dict(weights)
    *_, last_name = (
        name for name, module in network.named_modules() if isinstance(module, torch.nn.Linear)
    )
    network.set_submodule(last_name, torch.nn.Identity())
    return network
