import math

import numpy as np
import pytest
import torch
from synthetic_albums import (
    HYPERPARAMETERS,
    compute_accuracy,
    create_label_vectors,
    create_planted_albums,
    split_task,
)

from albumevents.recognition.album_index import AlbumValues
from albumevents.recognition.models.attention import AttentionNetwork
from albumevents.research.evaluation.metrics import compute_ranking_auc
from albumevents.research.training.baselines import train_aggregated_svm, train_average_svm
from albumevents.research.training.networks import train_network


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = AttentionNetwork(dimensions=5, label_dimensions=3, events=4, latent=6, hidden=7, m=4)
    torch.nn.init.normal_(network.score.weight)
    return network


def create_albums(*sizes):
    values = np.random.default_rng(0).normal(size=(sum(sizes), 5)).astype(np.float32)
    return AlbumValues(values, np.cumsum(sizes) - sizes, np.array(sizes))


def compute_reference_output(network, photos, mean):
    w = network.to_tree()["weights"]
    scores = []
    for photo in photos:
        latent = np.tanh(w["embed_photo.weight"] @ photo + w["embed_photo.weight"] @ mean)  # 5
        scores.append(math.exp((w["score.weight"] @ latent + w["score.bias"]).item()))
    attention = [score / sum(scores) for score in scores]  # 6
    pooled_vector = sum(
        weight * photo for weight, photo in zip(attention, photos, strict=True)
    )  # 7
    hidden = w["head.0.weight"] @ pooled_vector + w["head.0.bias"]
    odds = np.exp(w["head.2.weight"] @ hidden + w["head.2.bias"])
    return odds / odds.sum(), attention  # 8


def test_network_output_matches_equations_regardless_of_padding(network):
    albums = create_albums(1, 4, 2, 3)
    for photos, probabilities, attention in zip(albums, *network.predict(albums), strict=True):
        expected = compute_reference_output(network, photos, photos.mean(axis=0))
        assert probabilities == pytest.approx(expected[0], abs=1e-6)
        assert attention == pytest.approx(expected[1], abs=1e-6)


def test_long_album_prediction_is_mean_of_interleaved_parts(network):
    (photos,) = albums = create_albums(10)
    parts = [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]
    expected = [
        compute_reference_output(network, photos[part], photos.mean(axis=0))[0] for part in parts
    ]
    (probabilities,), (attention,) = AttentionNetwork.from_tree(network.to_tree()).predict(albums)
    assert probabilities == pytest.approx(np.mean(expected, axis=0), abs=1e-6)
    assert attention.sum() == pytest.approx(1)


def test_label_loss_matches_equation_4(network):
    w, means, labels = network.to_tree()["weights"], torch.randn(2, 5), torch.randn(2, 3)
    gaps = [
        w["embed_photo.weight"] @ mean - w["embed_label.weight"] @ label
        for mean, label in zip(means.numpy(), labels.numpy(), strict=True)
    ]
    expected = sum(value**2 for gap in gaps for value in gap) / 2
    assert network.compute_label_loss(means, labels).item() == pytest.approx(expected, rel=1e-5)


def test_attention_beats_mean_pooling_on_sparse_signal():
    albums, events, relevant = create_planted_albums(subjects=range(4), per_event=80)
    task, test = split_task(events)
    trained_model = train_network(albums, task, create_label_vectors(events), HYPERPARAMETERS)
    assert (
        compute_ranking_auc((trained_model.attention[row], relevant[row] * 1.0) for row in test)
        > 0.98
    )
    assert compute_accuracy(trained_model.probabilities, events, test) > 0.95
    assert compute_accuracy(trained_model.first_phase_probabilities, events, test) < 0.75


@pytest.mark.slow
def test_shuffled_labels_give_chance_accuracy():
    albums, events, _ = create_planted_albums(subjects=range(4), per_event=200, size=6)
    task, test = split_task(events)
    assert compute_accuracy(train_average_svm(albums, task), events, test) > 0.8
    probabilities = []
    for seed in range(5):  # One shuffle can match a whole event by luck.
        labels = task.labels.copy()
        labels[: test[0]] = np.random.default_rng(seed).permutation(labels[: test[0]])
        shuffled = task._replace(labels=labels)
        trained_model = train_network(
            albums, shuffled, create_label_vectors(events), HYPERPARAMETERS
        )
        probability_arrays = [trained_model.probabilities, trained_model.first_phase_probabilities]
        probability_arrays += [
            train_average_svm(albums, shuffled),
            train_aggregated_svm(albums, shuffled),
        ]
        probabilities.append([compute_accuracy(item, events, test) for item in probability_arrays])
    assert np.mean(probabilities, axis=0) == pytest.approx([0.25] * 4, abs=0.12)
