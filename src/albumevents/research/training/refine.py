"""Fit adjustments to the text prior, under a Gaussian prior that is centred on a discriminant."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from albumevents.recognition.album_index import AlbumValues
from albumevents.recognition.models.refined import Adjustments
from albumevents.recognition.scoring import EPSILON, Scoring
from albumevents.research.training.discriminant import Discriminant
from albumevents.storage.arrays import Floats, Indices, softmax

SCORING = Scoring()
MAX_ITERATIONS = 60
# The evidence at which a training album is safely above the threshold for `unknown`.
TARGET_EVIDENCE = 0.02


class PriorScales(NamedTuple):
    """The prior's standard deviation for each part of `Adjustments`. Zero disables a part."""

    photo: float
    bias: float
    context: float
    time: float
    doubt: float
    discriminant: float
    """The weight of the discriminant in the prior mean of `context`."""


@dataclass(frozen=True)
class Examples:
    """The inputs of the training albums, with each album's photos in consecutive rows."""

    prior: Floats
    """The zero-shot logits, of shape (photos, events + 1)."""
    centred: Floats
    sizes: Indices
    means: Floats
    times: Floats
    """Centred time vectors, which are zero for an undated album."""
    calendar: Floats

    def __getitem__(self, albums: Indices) -> "Examples":
        starts = np.cumsum(self.sizes) - self.sizes
        prior, centred = (
            AlbumValues(values, starts, self.sizes)[albums].stack_rows()
            for values in (self.prior, self.centred)
        )
        by_album = (self.means, self.times, self.calendar)
        return Examples(
            prior, centred, self.sizes[albums], *(values[albums] for values in by_album)
        )

    def compute_logits(self, adjustments: Adjustments) -> tuple[Floats, Floats, Floats]:
        """Apply `adjustments`, and return the photo logits, album logits and summed votes."""
        photos = adjustments.compute_photo_logits(self.prior, self.centred)
        totals = np.add.reduceat(SCORING.compute_votes(photos), np.cumsum(self.sizes) - self.sizes)
        event_logits, context = (
            SCORING.compute_event_logits(totals, self.sizes),
            self.means @ adjustments.context,
        )
        return (
            photos,
            adjustments.compute_album_logits(event_logits, context, self.times) + self.calendar,
            totals,
        )


def fit_adjustments(
    examples: Examples, targets: Floats, prior_scales: PriorScales, discriminant: Discriminant
) -> Adjustments:
    """Return the maximum a posteriori adjustments for `examples` and their `targets`.

    The events have a uniform prior, whatever their number of training albums.
    """
    dimensions, event_count = examples.centred.shape[1], targets.shape[1]
    shapes = [
        (dimensions, event_count),
        (event_count,),
        (dimensions, event_count),
        (examples.times.shape[1], event_count),
        (1,),
    ]
    counts = [int(np.prod(shape)) for shape in shapes]
    deviations = np.repeat(prior_scales[: len(shapes)], counts)
    photo_whitening, album_whitening = discriminant.photo_whitening, discriminant.album_whitening
    # In-sample scores of the discriminant would leave no residual to fit, so these are held out.
    offsets = prior_scales.discriminant * discriminant.held_out_scores + np.log(
        targets.sum(axis=0) + 1
    )
    examples = replace(examples, calendar=examples.calendar + offsets)

    def unpack_parameters(parameters: Floats) -> Adjustments:
        parts = np.split(parameters * deviations, np.cumsum(counts)[:-1])
        whitened = Adjustments(*map(np.reshape, parts, shapes))
        return whitened._replace(
            photo=photo_whitening @ whitened.photo, context=album_whitening @ whitened.context
        )

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        loss, gradient = compute_loss_and_gradient(examples, targets, unpack_parameters(parameters))
        whitened = gradient._replace(
            photo=photo_whitening.T @ gradient.photo, context=album_whitening.T @ gradient.context
        )
        flat = np.concatenate([part.ravel() for part in whitened])
        return loss + float(parameters @ parameters) / 2, flat * deviations + parameters

    parameters = np.zeros(sum(counts))
    if deviations.any():
        options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-4}
        parameters = minimize(
            compute_objective, parameters, jac=True, method="L-BFGS-B", options=options
        ).x
    adjustments = unpack_parameters(parameters)
    return adjustments._replace(
        context=adjustments.context + prior_scales.discriminant * discriminant.weights
    )


def compute_loss_and_gradient(
    examples: Examples, targets: Floats, adjustments: Adjustments
) -> tuple[float, Adjustments]:
    """Return the cross-entropy plus a smooth hinge loss on the evidence, and the gradient.

    The gradient is computed by hand, so that neither training nor labelling imports torch.
    """
    photos, logits, totals = examples.compute_logits(adjustments)
    sizes = examples.sizes
    evidence = SCORING.compute_evidence(totals, sizes)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    loss = np.log1p(TARGET_EVIDENCE / evidence).sum() - (targets * log_probabilities).sum()

    logit_gradient = softmax(logits) - targets
    log_total_gradient = np.column_stack(
        [
            (1 - adjustments.doubt) * SCORING.compute_sharpness(sizes) * logit_gradient,
            -1 / (1 + evidence / TARGET_EVIDENCE),
        ]
    )
    vote_gradient = np.repeat(log_total_gradient / (totals + EPSILON), sizes, axis=0)
    photo_logit_gradient = SCORING.backpropagate_votes(photos, vote_gradient)
    # Subnormal float32 values would make the product many times slower.
    rounded = np.where(np.abs(photo_logit_gradient) > 1e-20, photo_logit_gradient, 0)
    return float(loss), Adjustments(
        photo=(rounded.astype(examples.centred.dtype).T @ examples.centred).T,
        bias=photo_logit_gradient.sum(axis=0),
        context=examples.means.T @ logit_gradient,
        time=examples.times.T @ logit_gradient,
        doubt=-np.array([(logit_gradient * SCORING.compute_event_logits(totals, sizes)).sum()]),
    )
