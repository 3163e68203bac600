"""Generated albums in which only a few planted photos show the event."""

import numpy as np

from albumevents.recognition.album_index import AlbumValues
from albumevents.research.training.corpus import Task
from albumevents.research.training.networks import Hyperparameters

HYPERPARAMETERS = Hyperparameters(
    latent_size=16, hidden_size=32, photos_per_album=64, label_loss_weight=0.1, epochs=20, seed=0
)
DIMENSIONS = 24


def create_planted_albums(subjects, per_event=40, size=20, signal_photo_count=2, seed=0):
    """Return albums, their events and a mask of the photos with the signal `looks[event]`."""
    random = np.random.default_rng(seed)
    events = np.tile(np.arange(len(subjects)), per_event)
    values = random.normal(0, 1.5, (len(events), size, DIMENSIONS)).astype(np.float32)
    relevant = random.permuted(
        np.tile(np.arange(size) < signal_photo_count, (len(events), 1)), axis=1
    )
    for album, event in enumerate(events):
        values[album, relevant[album]] *= 0.3
        values[album, relevant[album], subjects[event]] += 4
        values[album, relevant[album], -1] += 6  # The component shared by all event photos.
    sizes = np.full(len(events), size)
    return (
        AlbumValues(values.reshape(-1, DIMENSIONS), np.cumsum(sizes) - size, sizes),
        events,
        relevant,
    )


def split_task(events):
    """Return a task with 1/2 of the albums to fit and 1/8 to validate, and the test indices."""
    train_indices, validation, test = np.split(
        np.arange(len(events)), [len(events) // 2, len(events) * 5 // 8]
    )
    labels = np.eye(events.max() + 1, dtype=bool)[events]
    labels[test] = False
    return Task(labels, train_indices, validation), test


def create_label_vectors(events):
    return np.eye(events.max() + 1, 8, dtype=np.float32)


def compute_accuracy(probabilities, events, rows):
    return (probabilities[rows].argmax(axis=1) == events[rows]).mean()
