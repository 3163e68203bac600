"""`model.json`: a trained model's description, and the networks whose features it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from albumevents.errors import UserError
from albumevents.storage.files import write_json
from albumevents.storage.migrations import MODEL_FORMAT, Document

if TYPE_CHECKING:
    from albumevents.recognition.scoring import Scoring

RECOVERY = "copy or train the model again"
CARD, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class ModelCard:
    """The content of a trained model's `model.json`."""

    method: str
    """The training method: `refined` or `H-AN`."""
    events: list[str]
    networks: dict[str, dict[str, str]]
    """Each network's name and revision, by role: `backbone`, and perhaps `image` and `scene`."""
    training: dict[str, Any]
    """Informational only: the seed, and the hyperparameters chosen on validation data."""
    scoring: "Scoring"

    def save(self, directory: Path) -> None:
        document = {
            "format": MODEL_FORMAT.version,
            "method": self.method,
            "events": self.events,
            "networks": self.networks,
            "training": self.training,
            "scoring": self.scoring.to_tree(),
        }
        write_json(document, directory / CARD)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the card in `directory`. Raise `UserError` if a model file is missing or invalid."""
        if missing := [name for name in (CARD, WEIGHTS) if not (directory / name).is_file()]:
            raise UserError(
                f"{directory} has no {missing[0]}: set `model` to the `model` directory of a "
                "training run."
            )
        return MODEL_FORMAT.read_json(directory / CARD, cls._from_document, recovery=RECOVERY)

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        from albumevents.recognition.scoring import Scoring  # Planning must not import NumPy.

        return cls(
            method=document["method"],
            events=document["events"],
            networks=document["networks"],
            training=document["training"],
            scoring=Scoring.from_tree(document["scoring"]),
        )
