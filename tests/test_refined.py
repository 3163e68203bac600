import json
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from grouping_support import create_photo_rows, rows_to_catalog
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from synthetic_albums import DIMENSIONS, compute_accuracy, create_planted_albums

from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.models.fitting import fit_temperature, select_by_paired_test
from albumevents.recognition.models.model import load_model
from albumevents.recognition.models.model_card import ModelCard
from albumevents.recognition.models.refined import Adjustments, RefinedModel
from albumevents.recognition.models.time_features import TimeScale
from albumevents.recognition.scoring import Scoring
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.training.corpus import Corpus
from albumevents.research.training.discriminant import RIDGE, SHRINKAGE, fit_discriminant
from albumevents.research.training.package import save_model
from albumevents.research.training.refine import (
    Examples,
    PriorScales,
    compute_loss_and_gradient,
    fit_adjustments,
)
from albumevents.research.training.refined_model import Refiner
from albumevents.storage.arrays import load_tree, normalize_vectors, save_tree, softmax

SPACE = FeatureSpace("generated", {})


def create_random_examples(random):
    sizes = np.array([1, 4, 2])
    prior, centred_vectors, means, times = (
        random.normal(size=s) for s in [(7, 4), (7, 5), (3, 5), (3, 7)]
    )
    return Examples(prior, centred_vectors, sizes, means, times, random.normal(size=(3, 3)))


def test_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    examples, targets = create_random_examples(random), random.dirichlet(np.ones(3), 3)
    point = Adjustments(*(0.3 * random.normal(size=s) for s in [(5, 3), 3, (5, 3), (7, 3), 1]))
    loss, gradient = compute_loss_and_gradient(examples, targets, point)
    for part, slopes in zip(point, gradient, strict=True):
        for index in np.ndindex(part.shape):
            part[index] += 1e-7
            perturbed_loss = compute_loss_and_gradient(examples, targets, point)[0]
            part[index] -= 1e-7
            assert slopes[index] == pytest.approx((perturbed_loss - loss) / 1e-7, abs=1e-4)


def test_zero_prior_scales_reproduce_zero_shot_scores():
    examples = create_random_examples(np.random.default_rng(0))
    discriminant = fit_discriminant(examples.centred, examples.means, np.eye(3), np.arange(3))
    zero_scales = PriorScales(0, 0, 0, 0, 0, 0)
    logits = examples.compute_logits(
        fit_adjustments(examples, np.eye(3), zero_scales, discriminant)
    )[1]
    assert softmax(logits)[1] == pytest.approx(
        Scoring().score_group(examples.prior[1:5], 0, examples.calendar[1]).probabilities
    )


def test_discriminant_matches_leave_one_group_out_ridge_regression():
    random = np.random.default_rng(0)
    centred_vectors = random.normal(size=(60, 5)) @ random.normal(size=(5, 5))
    means, targets = centred_vectors.reshape(12, 5, 5).mean(axis=1), np.eye(3)[np.arange(12) % 3]
    groups = random.integers(5, size=12)
    result = fit_discriminant(centred_vectors, means, targets, groups)

    covariance = centred_vectors.T @ centred_vectors
    covariance += SHRINKAGE * np.trace(covariance) / 5 * np.eye(5)
    whitened_means = means @ np.linalg.cholesky(np.linalg.inv(covariance))
    whitened_means /= np.linalg.norm(whitened_means, axis=1).mean()
    ridge = Ridge(RIDGE, fit_intercept=False)
    np.testing.assert_allclose(
        means @ result.weights, ridge.fit(whitened_means, targets).predict(whitened_means)
    )
    held_out = cross_val_predict(
        ridge, whitened_means, targets, groups=groups, cv=LeaveOneGroupOut()
    )
    np.testing.assert_allclose(result.held_out_scores, held_out)


def test_discriminant_is_zero_for_identical_photos_of_one_owner():
    result = fit_discriminant(np.zeros((4, 3)), np.zeros((2, 3)), np.eye(2), np.zeros(2, int))
    assert not np.any([result.weights.any(), result.held_out_scores.any()])


def test_event_prior_is_independent_of_album_count():
    def compute_lead(albums):
        """Return the first event's lead on albums with identical content."""
        targets, zeros = np.eye(2)[[0] * albums + [1] * 20], np.zeros((albums + 20, 2))
        sizes = np.ones(len(zeros), int)
        examples = Examples(np.c_[zeros + 9, zeros[:, 0]], zeros, sizes, zeros, zeros, zeros)
        discriminant = fit_discriminant(zeros, zeros, targets, np.arange(len(zeros)))
        result = fit_adjustments(examples, targets, PriorScales(0, 5, 0, 0, 0, 0), discriminant)
        return softmax(examples.compute_logits(result)[1])[0, 0]

    assert compute_lead(80) == pytest.approx(0.5, abs=0.02)


def test_selection_keeps_first_candidate_unless_significantly_beaten():
    def select_candidate(*probabilities):
        candidates = np.stack([probabilities, 1 - np.array(probabilities)], axis=-1)
        return select_by_paired_test(candidates, np.tile([True, False], (8, 1)))

    baseline, high_variance, low_variance = (
        [0.5] * 8,
        [0.99] * 5 + [0.25] * 3,
        [0.55] * 4 + [0.56] * 4,
    )
    assert np.log(high_variance).mean() > np.log(low_variance).mean()
    assert (
        select_candidate(baseline, high_variance),
        select_candidate(baseline, high_variance, low_variance),
        select_candidate(baseline, baseline),
    ) == (0, 2, 0)


def test_fit_temperature_recovers_true_value_and_stays_finite():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 4))
    labels = random.multinomial(1, softmax(logits)).astype(bool)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.06)
    assert 1 < fit_temperature(3 * logits[:10], labels[:10], spread=0.1) < 1.3
    perfect_logits = 10 * np.eye(4)
    assert softmax(
        perfect_logits / fit_temperature(perfect_logits, perfect_logits > 0)
    ).max() == pytest.approx(5 / 6, abs=1e-3)


def create_refiner(store, subjects, text_subjects, months=None):
    """Create a refiner for four events with 16 training albums each.

    `text_subjects` selects the directions of the events' description vectors.
    """
    albums, events, _ = create_planted_albums(subjects, per_event=50, size=10, signal_photo_count=4)
    vectors = albums.values / np.linalg.norm(albums.values, axis=1, keepdims=True)
    keys = [f"{row:05}" for row in range(len(vectors))]
    with FeatureStore(store, SPACE).create_writer("test") as writer:
        writer.add(create_store_table(keys, matrix_to_arrow(vectors)))
    capture_times = [
        months and datetime(2020, months[event], 1 + n % 28) for n, event in enumerate(events)
    ]
    photos = {"album": [key[:4] for key in keys], "path": keys, "photo_hash": keys}
    catalog = pa.table(
        {**photos, "taken": pa.array(np.repeat(capture_times, 10), pa.timestamp("us"))}
    )
    splits = ["train"] * 64 + ["test"] * 136
    labels = np.eye(4, dtype=bool)[events] & (np.arange(200) < 64)[:, None]
    corpus = Corpus(
        AlbumIndex.from_catalog(catalog), list("abcd"), labels, splits, np.arange(200), []
    )
    axes = np.eye(DIMENSIONS, dtype=np.float32)
    phrases = [axes[[subject]] for subject in text_subjects]
    prior = TextClassifier(SPACE, corpus.events, phrases, axes[[10]], scale=12.0, bias=-10.0)
    return Refiner(corpus, prior, store=store, seed=0), events


def compute_accuracy_curve(refiner, events):
    points = refiner.compute_learning_curve([0, 2, 99])
    return {
        size: compute_accuracy(probabilities, events, np.arange(64, 200))
        for size, probabilities in points
    }


@pytest.mark.slow
def test_two_albums_per_event_improve_uninformative_descriptions(tmp_path):
    accuracies = compute_accuracy_curve(
        *create_refiner(tmp_path, subjects=[0, 1, 2, 3], text_subjects=[0, 1, 7, 8])
    )
    assert accuracies[2] > accuracies[0] + 0.05
    assert accuracies[16] > 0.93


def test_training_preserves_accuracy_of_good_descriptions(tmp_path):
    accuracies = compute_accuracy_curve(
        *create_refiner(tmp_path, subjects=[0, 1, 2, 3], text_subjects=[0, 1, 2, 3])
    )
    assert min(accuracies[2], accuracies[16]) >= accuracies[0] - 0.03


@pytest.mark.slow
def test_time_separates_similar_events_after_save_and_load(tmp_path):
    refiner, events = create_refiner(tmp_path, [0, 0, 1, 1], [0, 0, 1, 1], months=[12, 6, 12, 6])
    trained_model = refiner.train_on_all()
    prior_predictions = refiner.predict_albums(refiner.prior)
    assert compute_accuracy(prior_predictions["probabilities"], events, np.arange(64, 200)) <= 0.5
    assert (
        compute_accuracy(trained_model["predictions"]["probabilities"], events, np.arange(64, 200))
        > 0.93
    )
    save_tree(trained_model["model"], tmp_path / "model")
    reloaded_predictions = refiner.predict_albums(
        RefinedModel.from_tree(load_tree(tmp_path / "model"), Scoring())
    )
    assert (
        reloaded_predictions["probabilities"] == trained_model["predictions"]["probabilities"]
    ).all()


def create_format_1_model(directory):
    """Create a random model in the 0.2.0 format, and five albums, the first at Halloween."""
    random = np.random.default_rng(0)
    phrases = [normalize_vectors(random.normal(size=(2, 6))) for _ in range(3)]
    prior = {"space": vars(SPACE), "events": ["halloween", "party", "zoo"], "phrases": phrases}
    prior |= {
        "background": normalize_vectors(random.normal(size=(9, 6))),
        "scale": 12.0,
        "bias": -10.0,
    }
    start_times = ["2021-10-31", "2021-03-01", "2021-06-05", None, "2022-01-01"]
    photos = [
        p
        for n, start in enumerate(start_times)
        for p in create_photo_rows(start, 2 + n, f"party {n}")
    ]
    vectors = normalize_vectors(random.normal(size=(len(photos), 6)))
    vectors[-6:] = prior["background"][0]
    keys = [photo["photo_hash"] for photo in photos]
    with FeatureStore(directory, SPACE).create_writer("test") as writer:
        writer.add(create_store_table(keys, matrix_to_arrow(vectors)))
    albums = AlbumIndex.from_catalog(rows_to_catalog(photos))
    scale = TimeScale.fit("cyclic", albums, np.arange(5))
    width = scale.compute_vectors(albums).shape[1]
    shapes = {"photo": (6, 3), "bias": 3, "context": (6, 3), "time": (width, 3), "doubt": 1}
    tree = {"prior": prior, "centre": np.full(6, 0.1), "temperature": 1.5}
    tree |= {"time_scale": vars(scale), "time_centre": np.zeros(width)}
    tree["corrections"] = {name: 0.3 * random.normal(size=shape) for name, shape in shapes.items()}
    save_tree(tree, directory / "weights.safetensors")
    card = {"format": 1, "method": "refined", "events": prior["events"], "networks": {}}
    (directory / "model.json").write_text(json.dumps({**card, "training": {}}))
    return albums


def test_format_1_model_matches_released_predictions(tmp_path):
    albums = create_format_1_model(tmp_path)
    event_scores = list(load_model(tmp_path).score_albums(albums, tmp_path, 0.006))
    from_release = [
        [0.212326, 0.427551, 0.360123],
        [0.151473, 0.605335, 0.243192],
        [0.159382, 0.635774, 0.204843],
        [0.179876, 0.274558, 0.545566],
        [0.000146, 0.000075, 0.000051],
    ]
    np.testing.assert_allclose(
        [item.probabilities for item in event_scores], from_release, atol=2e-6
    )
    assert [item.has_event for item in event_scores] == [True] * 4 + [False]


def test_trained_model_uses_calendar_prior(tmp_path):
    albums = create_format_1_model(tmp_path)
    model = load_model(tmp_path)
    without_untrained, with_untrained = (
        np.array(
            [
                item.probabilities
                for item in replace(model, scoring=subset).score_albums(albums, tmp_path, 0)
            ]
        )
        for subset in (Scoring(calendar_weight=0), Scoring())
    )
    gain = (
        with_untrained[:, 0]
        / with_untrained[:, 1]
        / (without_untrained[:, 0] / without_untrained[:, 1])
    ) ** model.temperature
    assert gain == pytest.approx([3, 0.15, 0.15, 1, 0.15])


@pytest.mark.slow
def test_saved_model_keeps_untrained_events(tmp_path, monkeypatch):
    refiner, events = create_refiner(tmp_path, subjects=[0, 1, 2, 3], text_subjects=[0, 1, 2, 7])
    untrained_prior = replace(refiner.prior, events=["new"], phrases=[np.eye(DIMENSIONS)[[5]]])
    monkeypatch.setattr(TextClassifier, "encode", lambda *_: untrained_prior)
    parts = {"refined": refiner.train_on_all()}
    networks = {"backbone": SimpleNamespace(name="made up", revision="0")}
    photos = create_photo_rows("2020-01-01", 6, "new")
    with FeatureStore(tmp_path, SPACE).create_writer("test") as writer:
        keys = [photo["photo_hash"] for photo in photos]
        writer.add(
            create_store_table(keys, matrix_to_arrow(np.eye(DIMENSIONS, dtype=np.float32)[[5] * 6]))
        )

    def get_best_events(albums, untrained_events):
        options = {"untrained": untrained_events, "method": "refined", "seed": 0}
        save_model(tmp_path, list("abcd"), parts, networks, **options)
        model = load_model(tmp_path)
        assert ModelCard.load(tmp_path).events == model.events
        assert model.compute_photo_logits(np.eye(DIMENSIONS)).shape[1] == len(model.events) + 1
        return [model.events[item.best] for item in model.score_albums(albums, tmp_path, 0)]

    new_albums = AlbumIndex.from_catalog(rows_to_catalog(photos))
    assert get_best_events(new_albums, {}) != get_best_events(new_albums, {"new": []}) == ["new"]
    # The text classifier has no prompt for `d`, but its training albums keep their event.
    assert get_best_events(refiner.corpus.albums, {"new": []})[:64] == [
        "abcd"[n] for n in events[:64]
    ]
