"""The interface of album models, and the loader of trained ones."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from safetensors import SafetensorError

from albumevents.errors import UserError
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.models.model_card import RECOVERY, WEIGHTS, ModelCard
from albumevents.recognition.models.refined import RefinedModel
from albumevents.recognition.scoring import EventScores, Scoring
from albumevents.storage.arrays import load_tree


class Recogniser(Protocol):
    """The interface of zero-shot and trained album models."""

    @property
    def events(self) -> list[str]: ...

    @property
    def scoring(self) -> Scoring: ...

    def score_albums(
        self, albums: AlbumIndex, store: Path, min_evidence: float
    ) -> Iterable[EventScores]:
        """Return the scores of each of `albums`, from the features in `store`."""


def load_model(directory: Path) -> Recogniser:
    """Load the trained model in `directory`. Raise `UserError` if it is missing or damaged."""
    card = ModelCard.load(directory)
    try:
        tree = load_tree(directory / WEIGHTS)
    except SafetensorError:
        raise UserError(f"{directory / WEIGHTS} is damaged: {RECOVERY}.") from None
    if card.method == "refined":
        return RefinedModel.from_tree(tree, card.scoring)
    from albumevents.recognition.models.hierarchy import HierarchicalModel  # Needs torch.

    return HierarchicalModel(card.events, tree, card.scoring)
