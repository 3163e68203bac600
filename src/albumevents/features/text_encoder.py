"""Load a backbone's text encoder. SigLIP runs in NumPy, which avoids the slow import of torch."""

import ctypes
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from albumevents.extras import GPU_INFERENCE_MODULES, require_extra
from albumevents.features.backbone import Backbone, create_load_error
from albumevents.storage.arrays import Floats, normalize_vectors, softmax

# The defaults of transformers for keys that a model's configuration omits.
DEFAULT_TEXT_CONFIG = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}
TOKEN_EMBEDDING_KEY = "text_model.embeddings.token_embedding.weight"


class TextEncoder(Protocol):
    """Maps texts to unit vectors. A photo's logit for a text is `scale * cosine + bias`."""

    scale: float
    bias: float | None

    def encode(self, texts: list[str]) -> Floats: ...


_loaded_encoders = WeakValueDictionary[str, TextEncoder]()


def get_text_encoder(backbone: Backbone, threads: int = 1) -> TextEncoder:
    """Return the text encoder of `backbone`, which is shared for as long as it is referenced.

    The encoder caches no text. Raises `UserError` if the model's files are damaged.
    """
    encoder = _loaded_encoders.get(backbone.revision) or _load_text_encoder(backbone, threads)
    return _loaded_encoders.setdefault(backbone.revision, encoder)


def _load_text_encoder(backbone: Backbone, threads: int) -> TextEncoder:
    """Load the NumPy encoder, or else the torch encoder with `threads` threads."""
    try:
        if encoder := _load_numpy_encoder(backbone):
            return encoder
    except Exception as error:  # The tokenizer and the weights' reader raise plain exceptions.
        raise create_load_error(backbone, error) from error
    require_extra("gpu", f"Encoding text with {backbone.name}", GPU_INFERENCE_MODULES)
    from albumevents.features.towers import TextTower

    return TextTower(backbone, threads)


class _SiglipTextEncoder:
    """Reads each weight from the file on demand, and only the token embeddings that it uses."""

    def __init__(
        self, weights: Any, tokenizer: Tokenizer, pad_token: str, config: dict[str, Any]
    ) -> None:
        self._weights, self._tokenizer, self._config = weights, tokenizer, config
        self._positions = self._read_weight("embeddings.position_embedding.weight")
        self.scale = float(np.exp(weights.get_tensor("logit_scale").astype(np.float32)).item())
        self.bias: float | None = weights.get_tensor("logit_bias").item()
        token_count = len(self._positions)
        tokenizer.enable_truncation(token_count)
        tokenizer.enable_padding(
            pad_id=tokenizer.token_to_id(pad_token), pad_token=pad_token, length=token_count
        )
        names = set(weights.keys())
        self._layers = [f"encoder.layers.{index}" for index in range(config["num_hidden_layers"])]
        if missing_layers := [
            layer for layer in self._layers if f"text_model.{layer}.mlp.fc1.weight" not in names
        ]:
            raise ValueError(f"no weights for {missing_layers[0]}")

    def encode(self, texts: Sequence[str]) -> Floats:
        token_embeddings = self._weights.get_slice(TOKEN_EMBEDDING_KEY)
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        states = (
            np.array([[token_embeddings[i : i + 1][0] for i in ids] for ids in tokens])
            + self._positions
        )
        for layer in self._layers:
            states += self._apply_attention(
                f"{layer}.self_attn", self._apply_layer_norm(f"{layer}.layer_norm1", states)
            )
            hidden = self._apply_linear(
                f"{layer}.mlp.fc1", self._apply_layer_norm(f"{layer}.layer_norm2", states)
            )
            states += self._apply_linear(f"{layer}.mlp.fc2", _apply_gelu(hidden))
        return normalize_vectors(
            self._apply_linear("head", self._apply_layer_norm("final_layer_norm", states[:, -1]))
        )

    def _apply_attention(self, name: str, states: Floats) -> Floats:
        head_shape = (*states.shape[:2], self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._apply_linear(f"{name}.{part}_proj", states).reshape(head_shape).swapaxes(1, 2)
            for part in "qkv"
        )
        attended = softmax(queries @ keys.mT / keys.shape[-1] ** 0.5) @ values
        return self._apply_linear(f"{name}.out_proj", attended.swapaxes(1, 2).reshape(states.shape))

    def _apply_linear(self, name: str, states: Floats) -> Floats:
        flat = states.reshape(-1, states.shape[-1]) @ self._read_weight(f"{name}.weight").T
        result: Floats = flat.reshape(*states.shape[:-1], -1) + self._read_weight(f"{name}.bias")
        return result

    def _apply_layer_norm(self, name: str, states: Floats) -> Floats:
        deviation = np.sqrt(states.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        normalized = (states - states.mean(axis=-1, keepdims=True)) / deviation
        result: Floats = normalized * self._read_weight(f"{name}.weight") + self._read_weight(
            f"{name}.bias"
        )
        return result

    def _read_weight(self, name: str) -> Floats:
        return np.asarray(self._weights.get_tensor(f"text_model.{name}"), np.float32)


def _load_numpy_encoder(backbone: Backbone) -> _SiglipTextEncoder | None:
    """Return the NumPy encoder, or None for CLIP and for a nonstandard or sharded SigLIP."""
    directory = backbone.directory
    config = json.loads((directory / "config.json").read_bytes())
    text_config = {**DEFAULT_TEXT_CONFIG, **config.get("text_config", {})}
    pad_token = json.loads((directory / "tokenizer_config.json").read_bytes()).get("pad_token")
    is_supported = (
        config["model_type"] == "siglip"
        and text_config["hidden_act"] == DEFAULT_TEXT_CONFIG["hidden_act"]
    )
    if not (
        is_supported and isinstance(pad_token, str) and (directory / "model.safetensors").exists()
    ):
        return None
    weights = safe_open(directory / "model.safetensors", "numpy")
    if weights.get_slice(TOKEN_EMBEDDING_KEY).get_dtype() not in ("F32", "F16"):
        return None
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    with suppress(AttributeError):  # glibc would keep the 240 MB that parsing that file has freed.
        ctypes.CDLL(None).malloc_trim(0)
    return _SiglipTextEncoder(weights, tokenizer, pad_token, text_config)


def _apply_gelu(values: Floats) -> Floats:
    inner = (2 / np.pi) ** 0.5 * values * (1 + 0.044715 * values * values)
    result: Floats = values / 2 * (1 + np.tanh(inner))
    return result
