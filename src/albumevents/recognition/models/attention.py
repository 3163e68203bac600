"""The attention network of Guo et al., section III-B."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from albumevents.recognition.album_index import AlbumValues
from albumevents.storage.arrays import Floats, Tree

DROPOUT = 0.5


class AttentionNetwork(nn.Module):
    """Pools an album's photo features by attention, and classifies the result."""

    def __init__(
        self,
        *,
        dimensions: int,
        label_dimensions: int,
        events: int,
        latent: int,
        hidden: int,
        m: int,
    ) -> None:
        super().__init__()
        self.events = events
        self.m = m
        """The maximum number of photos in one forward pass."""
        self.embed_photo = nn.Linear(dimensions, latent, bias=False)  # W_A
        self.embed_label = nn.Linear(label_dimensions, latent, bias=False)  # W_y
        self.score = nn.Linear(latent, 1)  # W_P, b_P
        self.head = nn.Sequential(  # Eq. 8, which has no nonlinearity.
            nn.Linear(dimensions, hidden), nn.Dropout(DROPOUT), nn.Linear(hidden, events)
        )
        # Attention starts uniform, so that the second phase starts where the first ended.
        nn.init.zeros_(self.score.weight)

    def forward(self, photos: Tensor, present: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
        """Return event logits (albums, events) and attention (albums, m), by eqs. 5 to 8.

        `photos` has shape (albums, m, dimensions), and `present` is False where it is padding.
        """
        latent = torch.tanh(self.embed_photo(photos) + self.embed_photo(means)[:, None])
        attention = self.score(latent)[..., 0].masked_fill(~present, -torch.inf).softmax(dim=1)
        return self.head((attention[:, None] @ photos)[:, 0]), attention

    def compute_label_loss(self, means: Tensor, label_vectors: Tensor) -> Tensor:
        """Return the label loss of eq. 4, averaged over the albums."""
        difference: Tensor = self.embed_photo(means) - self.embed_label(label_vectors)
        return difference.square().sum(dim=1).mean()

    @torch.inference_mode()
    def predict(self, albums: AlbumValues) -> tuple[Floats, list[Floats]]:
        """Return probabilities (albums, events), and each album's attention, which sums to one.

        An album is cut into ⌈n/m⌉ interleaved parts, whose probabilities are averaged.
        """
        self.eval()
        device, means = self.score.weight.device, albums.compute_means()
        probabilities = np.zeros((len(albums), self.events))
        attention = [np.zeros(size) for size in albums.sizes]
        for parts in batched(self._split_albums(albums), 64):
            photos, present = pad_albums([photos for *_, photos in parts], device)
            part_means = torch.from_numpy(means[[album for album, *_ in parts]]).to(device)
            logits, weights = self(photos, present, part_means)
            results = zip(
                parts, logits.softmax(dim=1).cpu().numpy(), weights.cpu().numpy(), strict=True
            )
            for (album, part, values), part_probabilities, weight in results:
                probabilities[album] += part_probabilities / part.step
                attention[album][part] = weight[: len(values)] * len(values) / albums.sizes[album]
        return probabilities, attention

    @torch.inference_mode()
    def predict_from_means(self, albums: AlbumValues) -> Floats:
        """Return probabilities (albums, events) from the mean features alone: the FC baseline."""
        self.eval()
        means = torch.from_numpy(albums.compute_means()).to(self.score.weight.device)
        probabilities: Floats = self.head(means).softmax(dim=1).double().cpu().numpy()
        return probabilities

    def _split_albums(self, albums: AlbumValues) -> Iterator[tuple[int, slice, Floats]]:
        for album, photos in enumerate(albums):
            count = -(-len(photos) // self.m)
            for part in (slice(first, None, count) for first in range(count)):
                yield album, part, photos[part]

    def to_tree(self) -> Tree:
        weights = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        return {"m": self.m, "weights": weights}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        weights = {name: torch.from_numpy(value) for name, value in tree["weights"].items()}
        latent, dimensions = weights["embed_photo.weight"].shape
        events, hidden = weights["head.2.weight"].shape
        network = cls(
            dimensions=dimensions,
            label_dimensions=weights["embed_label.weight"].shape[1],
            events=events,
            latent=latent,
            hidden=hidden,
            m=tree["m"],
        )
        network.load_state_dict(weights)
        return network


def pad_albums(albums: Sequence[Floats], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return zero-padded photos (albums, longest, dimensions), and the mask of real rows."""
    photos = nn.utils.rnn.pad_sequence(
        [torch.from_numpy(album) for album in albums], batch_first=True
    )
    present = (
        torch.arange(photos.shape[1]) < torch.tensor([len(album) for album in albums])[:, None]
    )
    return photos.to(device), present.to(device)
