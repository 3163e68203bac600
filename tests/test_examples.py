"""Example photos add to a classifier, and leave unrelated photos alone. The data is synthetic."""

import numpy as np
import pytest
from synthetic_labels import create_embedding

from albumevents.photo_labels.classifiers import build_svm_classifier, combine_with_examples
from albumevents.photo_labels.scores import Classifier
from albumevents.photo_labels.seed_svms import fit_seed_svms
from albumevents.storage.arrays import load_tree, normalize_vectors, save_tree, softmax

CLASSES = ["christmas", "wedding", "hike"]


def create_embeddings(kind, count=12, seed=0):
    random = np.random.default_rng([seed, *kind.encode()])
    return np.float32([create_embedding(kind, 0.4, random) for _ in range(count)])


def create_text_classifier():
    """Create a classifier that matches each class's embedding and otherwise predicts none."""
    centres = normalize_vectors(
        np.array([create_embeddings(kind, 50, seed=1).mean(axis=0) for kind in CLASSES])
    )
    return Classifier(CLASSES, lambda x: 30 * np.c_[x @ centres.T, np.full(len(x), 0.7)])


def train_svms(examples):
    """Train SVMs on `examples`, which are pairs of photos and their labels."""
    labels = [names for class_embeddings, names in examples for _ in class_embeddings]
    return fit_seed_svms(
        np.vstack([class_embeddings for class_embeddings, _ in examples]),
        labels,
        keep_examples=True,
    )


def predict_classes(classifier, embeddings):
    names = [*classifier.classes, "none"]
    return {names[index] for index in classifier.logits(embeddings).argmax(axis=1)}


def create_varied_album(kind):
    """Create a diverse album, whose centroid is close to photos of any class."""
    return np.vstack([create_embeddings(f"{kind} {index}", 3) for index in range(8)])


@pytest.mark.parametrize("has_negative_examples", [False, True])
def test_few_examples_leave_other_photos_and_classes_unchanged(tmp_path, has_negative_examples):
    examples = [
        (create_varied_album("dinner"), ["Christmas"]),
        (create_varied_album("boats"), ["regatta"]),
    ]
    save_tree(
        train_svms(examples + has_negative_examples * [(create_embeddings("desk"), [])]),
        tmp_path / "svms",
    )
    text = create_text_classifier()
    combined_classifier = combine_with_examples(text, load_tree(tmp_path / "svms"))
    assert combined_classifier.classes == [*CLASSES, "regatta"]
    assert predict_classes(combined_classifier, create_embeddings("boats 1", seed=2)) == {"regatta"}
    assert predict_classes(combined_classifier, create_embeddings("dinner 1", seed=2)) == {
        "christmas"
    }
    for kind in (*CLASSES, "garden"):
        other_embeddings = create_embeddings(kind, seed=2)
        assert predict_classes(combined_classifier, other_embeddings) == {
            kind if kind in CLASSES else "none"
        }
        assert np.delete(combined_classifier.logits(other_embeddings), 3, 1) == pytest.approx(
            text.logits(other_embeddings), abs=1e-3
        )
        seeds = {
            combined_classifier.classes[index]
            for index in np.nonzero(
                combined_classifier.svm_margins(other_embeddings)[:, :-1] > 0.2
            )[1]
        }
        assert seeds <= {kind}


def test_examples_override_text_on_similar_photos():
    svms = train_svms([(create_embeddings("wedding"), ["prom"]), (create_embeddings("hike"), [])])
    combined_classifier = combine_with_examples(create_text_classifier(), svms)
    assert predict_classes(combined_classifier, create_embeddings("wedding", seed=2)) == {"prom"}
    assert predict_classes(combined_classifier, create_embeddings("hike", seed=2)) == {"none"}


@pytest.mark.parametrize(
    ("count", "negative_example_count", "expects_examples_only"),
    [(20, 20, True), (20, 0, False), (5, 20, False)],
)
def test_only_complete_examples_replace_text_classifier(
    count, negative_example_count, expects_examples_only
):
    svms = train_svms(
        [(create_embeddings(kind, count), [kind]) for kind in CLASSES]
        + [(create_embeddings("desk", 20)[:negative_example_count], [])]
    )
    photos, combined_classifier = (
        create_embeddings("garden"),
        combine_with_examples(create_text_classifier(), svms),
    )
    assert (
        np.array_equal(
            combined_classifier.logits(photos), build_svm_classifier(svms).logits(photos)
        )
        == expects_examples_only
    )


def test_shared_style_does_not_hide_class_without_examples():
    def create_scan_embeddings(kind, seed=0):
        return normalize_vectors(
            create_embeddings(kind, seed=seed) + create_embeddings("old scan", 1)
        )

    centres = np.array([create_scan_embeddings(kind, 1).mean(axis=0) for kind in CLASSES])
    text = Classifier(CLASSES, lambda x: 100 * np.c_[x @ centres.T, np.zeros(len(x))])
    combined_classifier = combine_with_examples(
        text, train_svms([(create_scan_embeddings(kind), [kind]) for kind in CLASSES[:2]])
    )
    assert (create_scan_embeddings("hike") @ create_scan_embeddings("wedding").T).min() > 0.8
    assert softmax(combined_classifier.logits(create_scan_embeddings("hike")))[:, 2].min() > 0.95
