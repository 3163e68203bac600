"""Train the refined model, choosing its regularization and temperature by cross-validation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from albumevents.features.store import FeatureStore
from albumevents.recognition.feasts import compute_calendar_odds
from albumevents.recognition.models.fitting import (
    compute_log_loss,
    fit_temperature,
    select_by_paired_test,
)
from albumevents.recognition.models.refined import RefinedModel
from albumevents.recognition.models.time_features import TimeScale
from albumevents.recognition.scoring import stack_event_scores
from albumevents.recognition.vocabulary import Vocabulary
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.training.corpus import Corpus, normalize_labels
from albumevents.research.training.discriminant import fit_discriminant
from albumevents.research.training.refine import SCORING, Examples, PriorScales, fit_adjustments
from albumevents.research.training.splits import iter_folds
from albumevents.storage.arrays import Floats, Indices, Tree, normalize_vectors, softmax

FOLD_COUNT = 3
# Zero-shot scoring recognises a described event, so its examples match near duplicates only.
DESCRIBED_EXAMPLE_SCALE = 0.93
# The first is kept unless another is significantly better: with few albums, the best is noise.
CANDIDATES = {
    "usual": PriorScales(photo=5, bias=0.5, context=3, time=1, doubt=0.1, discriminant=5),
    "text alone": PriorScales(0, 0, 0, 0, 0, 0),
    "photos": PriorScales(photo=20, bias=0.5, context=1, time=2, doubt=0.1, discriminant=0),
    "albums": PriorScales(photo=3, bias=0.5, context=8, time=3, doubt=0.3, discriminant=10),
}
# With fewer albums per event, the model would fit the owners, so the prior is made narrower.
FULL_SCALE_ALBUM_COUNT = 3
TEMPERATURE_SPREAD = 0.15


class Refiner:
    def __init__(self, corpus: Corpus, prior: TextClassifier, *, store: Path, seed: int) -> None:
        self.corpus, self.prior, self.store, self.seed = corpus, prior, store, seed
        albums = corpus.albums
        self.embeddings = albums.split_by_album(
            FeatureStore(store, prior.space).read_vectors(albums.hashes)
        )
        self.logits = albums.split_by_album(prior.compute_logits(self.embeddings.values))
        self.time_scale = TimeScale.fit("cyclic", albums, corpus.training_indices)
        self.times = self.time_scale.compute_vectors(albums)
        self.calendar = compute_calendar_odds(
            prior.events, albums.photos["taken"].to_numpy(), albums.starts
        )

    @classmethod
    def load(
        cls,
        files: Mapping[str, Any],
        vocabulary: Vocabulary,
        background: list[str],
        *,
        store: Path,
        seed: int,
    ) -> Self:
        """Create a refiner from the paths of the corpus, `prompts` and `backbone` in `files`."""
        corpus = Corpus.load(files)
        # A crawl's vocabulary also has the events that it found too few albums of.
        corpus_vocabulary = {event: vocabulary[event] for event in corpus.events}
        prior = TextClassifier.load(
            files["prompts"], files["backbone"], corpus_vocabulary, background
        )
        return cls(corpus, prior, store=store, seed=seed)

    def train(self, rows: Indices) -> tuple[RefinedModel, Tree]:
        """Train on the albums at the indices `rows`, and return the model and its record."""
        labels, embeddings = self.corpus.labels[rows], self.embeddings[rows]
        centre, dated_times = (
            embeddings.compute_means().mean(axis=0),
            self.times[rows][~np.isnan(self.times[rows, 0])],
        )
        time_centre = (
            dated_times.mean(axis=0) if len(dated_times) else np.zeros(dated_times.shape[1])
        )
        centred = embeddings.stack_rows()
        centred -= centre
        times = np.nan_to_num(self.times[rows] - time_centre)
        examples = Examples(
            self.logits[rows].stack_rows(),
            centred,
            embeddings.sizes,
            embeddings.compute_means() - centre,
            times,
            self.calendar[rows],
        )
        targets, groups = normalize_labels(labels), self.corpus.groups[rows]

        scale_factor = min(1, len(rows) / labels.shape[1] / FULL_SCALE_ALBUM_COUNT)
        candidates = CANDIDATES | {
            "usual": PriorScales(*(scale_factor * scale for scale in CANDIDATES["usual"]))
        }
        held_out_logits = np.empty((len(candidates), *labels.shape))
        for fit_indices, test_indices in iter_folds(
            labels.argmax(axis=1), groups, FOLD_COUNT, self.seed
        ):
            fit_examples, test_examples = examples[fit_indices], examples[test_indices]
            discriminant = fit_discriminant(
                fit_examples.centred, fit_examples.means, targets[fit_indices], groups[fit_indices]
            )
            for logits, prior_scales in zip(held_out_logits, candidates.values(), strict=True):
                adjustments = fit_adjustments(
                    fit_examples, targets[fit_indices], prior_scales, discriminant
                )
                logits[test_indices] = test_examples.compute_logits(adjustments)[1]
        temperatures = np.array(
            [fit_temperature(logits, labels, TEMPERATURE_SPREAD) for logits in held_out_logits]
        )
        probabilities = softmax(held_out_logits / temperatures[:, None, None])
        best_index = select_by_paired_test(probabilities, labels)

        name, prior_scales = list(candidates.items())[best_index]
        discriminant = fit_discriminant(centred, examples.means, targets, groups)
        adjustments = fit_adjustments(examples, targets, prior_scales, discriminant)
        temperature = float(temperatures[best_index])
        model = RefinedModel(
            self.prior, centre, self.time_scale, time_centre, adjustments, temperature, SCORING
        )
        log_losses = dict(
            zip(CANDIDATES, compute_log_loss(probabilities, labels).round(4).tolist(), strict=True)
        )
        return model, {"albums": len(rows), "chosen": name, "held_out_log_loss": log_losses}

    def train_on_all(self) -> Tree:
        """Train on all training albums, and return the model, record, examples and predictions."""
        model, record = self.train(self.corpus.training_indices)
        return {
            "model": model.to_tree(),
            "record": record,
            "examples": self.compute_example_embeddings(),
            "predictions": self.predict_albums(model),
        }

    def compute_example_embeddings(self) -> Floats:
        """Return the training albums' unit mean embeddings, scaled down for described events."""
        rows = self.corpus.training_indices
        is_described = [len(phrases) > 1 for phrases in self.prior.phrases]
        scales = np.where(
            self.corpus.labels[rows][:, is_described].any(axis=1), DESCRIBED_EXAMPLE_SCALE, 1
        )
        return (normalize_vectors(self.embeddings[rows].compute_means()) * scales[:, None]).astype(
            np.float32
        )

    def compute_learning_curve(self, sizes: Sequence[int]) -> list[tuple[int, Floats]]:
        """Return every album's probabilities after training on each of `sizes` albums per event."""
        order = np.random.default_rng(self.seed).permutation(self.corpus.training_indices)
        indices_by_event = [order[is_labelled[order]] for is_labelled in self.corpus.labels.T]
        curve = []
        for size in sorted({min(size, max(map(len, indices_by_event))) for size in sizes}):
            rows = np.unique(np.concatenate([albums[:size] for albums in indices_by_event]))
            model = self.train(rows)[0] if size else self.prior
            curve.append((size, self.predict_albums(model)["probabilities"]))
        return curve

    def predict_albums(self, model: RefinedModel | TextClassifier) -> Tree:
        """Return every album's probabilities and every photo's importance under `model`."""
        return stack_event_scores(
            model.score_albums(self.corpus.albums, self.store, min_evidence=0)
        )
