"""A pretrained network on disk, and the revision that identifies it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from albumevents.errors import UserError, summarize_error
from albumevents.features.preprocessing import Preprocessing
from albumevents.features.store import FeatureSpace
from albumevents.storage.file_manifests import write_file_manifest


@dataclass(frozen=True)
class Backbone:
    """The location, revision and preprocessing of a pretrained network."""

    name: str
    revision: str
    """The hub commit, or a digest of the files of a local model."""
    directory: Path
    preprocessing: Preprocessing
    kind: str = "transformers"
    """`transformers` or `timm` for a directory; `checkpoint` or `precomputed` for one file."""
    file: str | None = None
    """The file name of a single-file model in `directory`."""

    @property
    def files(self) -> list[Path]:
        return [self.directory / self.file] if self.file else list_model_files(self.directory)

    @property
    def image_space(self) -> FeatureSpace:
        identity = {"revision": self.revision, "preprocessing": self.preprocessing.to_record()}
        return FeatureSpace("embedding", identity)

    @property
    def text_space(self) -> FeatureSpace:
        return FeatureSpace("prompts", {"revision": self.revision})

    def save(self, path: Path) -> None:
        """Write a JSON manifest to `path` that also records the state of the model's files."""
        record = {
            "name": self.name,
            "revision": self.revision,
            "folder": str(self.directory),
            "preprocessing": self.preprocessing.to_record(),
            "kind": self.kind,
            "file": self.file,
        }
        write_file_manifest(path, record, files=self.files)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read the manifest that `save` wrote to `path`."""
        record = json.loads(Path(path).read_bytes())
        return cls(
            record["name"],
            record["revision"],
            Path(record["folder"]),
            Preprocessing.from_record(record["preprocessing"]),
            record["kind"],
            record["file"],
        )


def create_load_error(backbone: Backbone, cause: Exception) -> UserError:
    """Return the error for a backbone whose files are damaged or incomplete."""
    path = backbone.directory / (backbone.file or "")
    return UserError(
        f"Cannot load the model {path} ({summarize_error(cause)}): replace it with a complete copy."
    )


def load_networks(manifest_paths: Iterable[str]) -> dict[str, Backbone]:
    """Load backbones by role, which is the part of each manifest's name before the first dot."""
    return {Path(path).name.split(".")[0]: Backbone.load(path) for path in manifest_paths}


# Weights in other formats are pickles, or copies for other frameworks.
MODEL_FILE_PATTERNS = ("*.json", "model*.safetensors", "*.model", "merges.txt")


def list_model_files(directory: Path) -> list[Path]:
    """Return the sorted paths of the configuration, tokenizer and weight files in `directory`."""
    return sorted(path for pattern in MODEL_FILE_PATTERNS for path in directory.glob(pattern))
