"""Train the attention networks (Guo et al., section IV-B). The coarse one chooses the sizes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.sgd import sgd

from albumevents.features.device import choose_device
from albumevents.recognition.album_index import AlbumValues
from albumevents.recognition.models.attention import AttentionNetwork, pad_albums
from albumevents.recognition.models.fitting import compute_accuracy, select_most_accurate
from albumevents.recognition.models.fusion import View
from albumevents.research.training.corpus import Corpus, Task, normalize_labels
from albumevents.storage.arrays import Floats, Indices, Tree, load_tree

BATCH_SIZE = 64
LEARNING_RATE = 0.01
SGD_OPTIONS: dict[str, Any] = {"momentum": 0.9, "weight_decay": 0.0005}
SGD_OPTIONS |= {"dampening": 0, "nesterov": False, "maximize": False}
DECAY_FACTOR, DECAY_START_FRACTION = 0.1, 0.8
# An epoch of a small data set is a step or two, which is too few to learn anything.
MIN_STEPS = 200


@dataclass(frozen=True)
class Hyperparameters:
    latent_size: int
    hidden_size: int
    photos_per_album: int
    """The paper's m."""
    label_loss_weight: float
    """The paper's mu."""
    epochs: int
    seed: int
    device: str = "cpu"

    def to_tree(self) -> Tree:
        """Return the values that a model card records, which exclude the device."""
        return {
            "latent": self.latent_size,
            "hidden": self.hidden_size,
            "m": self.photos_per_album,
            "mu": self.label_loss_weight,
            "epochs": self.epochs,
            "seed": self.seed,
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: str = "cpu") -> Self:
        return cls(
            latent_size=tree["latent"],
            hidden_size=tree["hidden"],
            photos_per_album=tree["m"],
            label_loss_weight=tree["mu"],
            epochs=tree["epochs"],
            seed=tree["seed"],
            device=device,
        )


class TrainingResult(NamedTuple):
    network_tree: Tree
    probabilities: Floats
    """The event probabilities of every album, including those not used in training."""
    attention: list[Floats]
    first_phase_probabilities: Floats
    """The FC baseline's probabilities."""


def train_network(
    albums: AlbumValues, task: Task, label_vectors: Floats, hyperparameters: Hyperparameters
) -> TrainingResult:
    """Train the head on album means, then the whole network, and predict all `albums`."""
    device = torch.device(choose_device(hyperparameters.device, threads=1).torch_name)
    torch.manual_seed(hyperparameters.seed)
    rng = np.random.default_rng(hyperparameters.seed)
    network = AttentionNetwork(
        dimensions=albums.values.shape[1],
        label_dimensions=label_vectors.shape[1],
        events=task.labels.shape[1],
        latent=hyperparameters.latent_size,
        hidden=hyperparameters.hidden_size,
        m=hyperparameters.photos_per_album,
    ).to(device)
    fit_albums = albums[task.fit]
    album_photos = list(fit_albums)
    means = torch.from_numpy(fit_albums.compute_means()).to(device)
    targets = torch.from_numpy(normalize_labels(task.labels[task.fit])).float().to(device)
    labels = targets @ torch.from_numpy(label_vectors).float().to(device)

    def compute_head_loss(rows: Indices) -> Tensor:
        return cross_entropy(network.head(means[rows]), targets[rows])

    def compute_joint_loss(rows: Indices) -> Tensor:  # Eq. 10
        photos, photo_mask = pad_albums(
            [
                _sample_photos(album_photos[row], hyperparameters.photos_per_album, rng)
                for row in rows
            ],
            device,
        )
        logits, _ = network(photos, photo_mask, means[rows])
        label_loss = network.compute_label_loss(means[rows], labels[rows])
        return cross_entropy(logits, targets[rows]) + hyperparameters.label_loss_weight * label_loss

    _run_sgd(
        network,
        network.head.parameters(),
        compute_head_loss,
        _create_batches(len(fit_albums), hyperparameters, rng),
    )
    first_phase_probabilities = network.predict_from_means(albums)
    _run_sgd(
        network,
        network.parameters(),
        compute_joint_loss,
        _create_batches(len(fit_albums), hyperparameters, rng),
    )
    return TrainingResult(network.to_tree(), *network.predict(albums), first_phase_probabilities)


def _sample_photos(photos: Floats, m: int, rng: np.random.Generator) -> Floats:
    return photos if len(photos) <= m else photos[rng.choice(len(photos), m, replace=False)]


def _create_batches(
    album_count: int, hyperparameters: Hyperparameters, rng: np.random.Generator
) -> list[Indices]:
    batches_per_epoch = math.ceil(album_count / BATCH_SIZE)
    epochs = max(hyperparameters.epochs, math.ceil(MIN_STEPS / batches_per_epoch))
    orders = (rng.permutation(album_count) for _ in range(epochs))
    return [rows for order in orders for rows in np.array_split(order, batches_per_epoch)]


def _run_sgd(
    network: AttentionNetwork,
    parameters: Iterable[Tensor],
    compute_loss: Callable[[Indices], Tensor],
    batches: Sequence[Indices],
) -> None:
    network.train()
    weights = list(parameters)
    momenta: list[Tensor | None] = [None] * len(weights)
    for step, rows in enumerate(batches):
        gradients = torch.autograd.grad(compute_loss(rows), weights)
        learning_rate = LEARNING_RATE * (
            DECAY_FACTOR if step >= int(DECAY_START_FRACTION * len(batches)) else 1
        )
        with torch.no_grad():  # The `SGD` class would import torch's compiler: 2 s in every job.
            sgd(weights, list(gradients), momenta, lr=learning_rate, **SGD_OPTIONS)


def read_view(corpus: Corpus, view: str, store: Path) -> AlbumValues:
    """Read every album's features under the view that `fit_view` saved at the path `view`."""
    return View.from_tree(load_tree(view)).read(corpus.albums, store)


def train_coarse(
    scenes: AlbumValues,
    task: Task,
    label_vectors: Floats,
    *,
    latent_sizes: Sequence[int],
    hidden_sizes: Sequence[int],
    photos_per_album: int,
    label_loss_weight: float,
    epochs: int,
    seed: int,
    device: str,
) -> Tree:
    """Train a network of each size, and keep the best on the validation albums."""
    candidates = [
        Hyperparameters(
            latent_size, hidden_size, photos_per_album, label_loss_weight, epochs, seed, device
        )
        for latent_size, hidden_size in product(latent_sizes, hidden_sizes)
    ]
    trained = [
        train_network(scenes, task, label_vectors, hyperparameters)
        for hyperparameters in candidates
    ]
    validation_probabilities = np.array(
        [result.probabilities[task.validation] for result in trained]
    )
    best_index = select_most_accurate(validation_probabilities, task.labels[task.validation])
    return {
        "recipe": candidates[best_index].to_tree(),
        "network": trained[best_index].network_tree,
        "probabilities": trained[best_index].probabilities,
        "attention": np.concatenate(trained[best_index].attention),
    }


@dataclass(frozen=True)
class NetworkTrainer:
    albums: AlbumValues
    label_vectors: Floats
    hyperparameters: Hyperparameters

    @classmethod
    def load(cls, corpus: Corpus, files: Mapping[str, str], store: Path, device: str) -> Self:
        """Load from the paths `view`, `label_vectors` and `coarse` in `files`."""
        return cls(
            read_view(corpus, files["view"], store),
            load_tree(files["label_vectors"])["vectors"],
            Hyperparameters.from_tree(load_tree(files["coarse"])["recipe"], device),
        )

    def predict_coarse(self, task: Task) -> Floats:
        return self._train_variant(task).probabilities

    def train_cluster(self, task: Task, events: Sequence[int]) -> tuple[Tree, Floats]:
        trained = train_network(
            self.albums, task, self.label_vectors[list(events)], self.hyperparameters
        )
        return trained.network_tree, trained.probabilities

    def train_baselines(self, task: Task, curve: Sequence[int] | None) -> Tree:
        """Train FC and AN. With `curve`, also train AN without label loss, and for each m in it."""
        trained = self._train_variant(task)
        predictions = {"FC": trained.first_phase_probabilities, "AN": trained.probabilities}
        if curve is None:
            return predictions
        # Every m above the largest album's size gives the same network.
        max_size = int(self.albums.sizes.max())
        results_by_m = {min(self.hyperparameters.photos_per_album, max_size): trained}
        for m in sorted({min(m, max_size) for m in curve} - results_by_m.keys()):
            results_by_m[m] = self._train_variant(task, photos_per_album=m)
        validation_probabilities = [
            results_by_m[min(m, max_size)].probabilities[task.validation] for m in curve
        ]
        labels = task.labels[task.validation]
        return {
            **predictions,
            "AN without label loss": self._train_variant(task, label_loss_weight=0).probabilities,
            "attention": np.concatenate(trained.attention),
            "accuracy_by_m": [
                [m, compute_accuracy(values, labels)]
                for m, values in zip(curve, validation_probabilities, strict=True)
            ],
        }

    def _train_variant(self, task: Task, **changes: int) -> TrainingResult:
        hyperparameters = replace(self.hyperparameters, **changes)  # type: ignore[arg-type]
        return train_network(self.albums, task, self.label_vectors, hyperparameters)
