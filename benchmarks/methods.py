"""Compare all methods on a data set of embeddings, cross-validated by owner.

Each fold is a data set with a fixed split, and runs through the workflow's stages in one process
with default settings. Intervals come from a bootstrap over owners, paired across methods.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from albumevents.config import BACKBONE, Settings
from albumevents.features.dataset_embeddings import import_dataset_embeddings
from albumevents.features.fetch import fetch_backbone
from albumevents.features.phrases import load_background
from albumevents.features.prompts import encode_prompts
from albumevents.library.catalog.scan import scan_dataset
from albumevents.library.datasets.layouts import read_dataset
from albumevents.recognition.models.fusion import VIEWS, View, combine_predictions
from albumevents.recognition.models.time_features import TimeScale
from albumevents.recognition.scoring import stack_event_scores
from albumevents.recognition.vocabulary import describe_events
from albumevents.recognition.zero_shot import TextClassifier, list_prompts
from albumevents.research.training.baselines import predict_baselines, train_svm_baselines
from albumevents.research.training.clusters import cluster_events, compute_confusion_matrix
from albumevents.research.training.corpus import Corpus, build_label_matrix
from albumevents.research.training.fine import create_time_learner, search_weights, train_fine
from albumevents.research.training.label_vectors import compute_label_vectors
from albumevents.research.training.networks import Hyperparameters, NetworkTrainer, train_coarse
from albumevents.research.training.refined_model import Refiner
from albumevents.research.training.splits import (
    build_training_label_table,
    iter_group_folds,
    split_albums,
)
from albumevents.research.training.views import fit_view

DEFAULTS, FOLD_COUNT, BOOTSTRAP_COUNT = Settings(), 5, 4000
BASELINES = ["LF-AN", "H-AvS", "LF-AvS", "LF-FC", "AN", "FC", "AvS", "AgS"]
NETWORK_SETTING_KEYS = {
    "latent_sizes",
    "hidden_sizes",
    "photos_per_album",
    "label_loss_weight",
    "epochs",
}


def split_by_owner(dataset, seed):
    """Yield a copy of `dataset` for each fold, with that fold's owners as the test split."""
    albums = dict(sorted(dataset.select_trainable_albums().items()))
    events, owners = (
        np.unique(column, return_inverse=True)[1]
        for column in zip(
            *((album.events[0], album.owner or name) for name, album in albums.items()), strict=True
        )
    )
    for _, test_indices in iter_group_folds(events, owners, FOLD_COUNT, seed):
        splits = np.where(np.isin(np.arange(len(albums)), test_indices), "test", "train").tolist()
        assignments = zip(albums.items(), splits, strict=True)
        yield replace(
            dataset,
            albums={name: replace(album, split=split) for (name, album), split in assignments},
        )


def predict_with_text_prior(corpus, vocabulary, backbone, store, seed):
    """Return every album's probabilities from the refined model and from its zero-shot prior."""
    prior = TextClassifier.encode(vocabulary, backbone)
    trained_model = Refiner(corpus, prior, store=store, seed=seed).train_on_all()
    prior_scores = stack_event_scores(prior.score_albums(corpus.albums, store, min_evidence=0))
    return {
        "model": trained_model["predictions"]["probabilities"],
        "zero-shot": prior_scores["probabilities"],
    }


def predict_with_paper_methods(corpus, vocabulary, backbone, store, seed):
    """Return every album's probabilities by published method, and the components of H-AN."""
    task, step = corpus.task, DEFAULTS.fusion_step
    prompts = encode_prompts(backbone, list_prompts(vocabulary, load_background()))
    vectors = compute_label_vectors(corpus.events, DEFAULTS.label_vectors, prompts)
    views = {name: fit_view(name, corpus, {"backbone": backbone}, store=store) for name in VIEWS}
    values = {name: View.from_tree(tree).read(corpus.albums, store) for name, tree in views.items()}
    scale = TimeScale.fit(DEFAULTS.time_feature, corpus.albums, corpus.training_indices)
    times = scale.compute_vectors(corpus.albums)

    sizes = DEFAULTS.model_dump(include=NETWORK_SETTING_KEYS)
    coarse = train_coarse(values["scene"], task, vectors, seed=seed, device="cpu", **sizes)
    hyperparameters, coarse = Hyperparameters.from_tree(coarse["recipe"]), coarse["probabilities"]
    trainers = {name: NetworkTrainer(values[name], vectors, hyperparameters) for name in VIEWS}
    retrain = trainers["scene"].predict_coarse
    confusion = compute_confusion_matrix(corpus, DEFAULTS.confusion, coarse, retrain, seed)
    clusters = cluster_events(confusion, damping=DEFAULTS.damping, seed=seed)["clusters"]
    learners = [
        *(trainer.train_cluster for trainer in trainers.values()),
        create_time_learner(times),
    ]
    fine = np.array([train_fine(task, clusters, learner)["probabilities"] for learner in learners])
    weights = search_weights(fine, task, clusters, step)
    predictions = {"H-AN": combine_predictions(coarse, fine, clusters, weights)}

    options = DEFAULTS.model_dump(include={"confusion", "damping"})
    requested = ["AgS", "AvS", "time", "fine"]
    svms = train_svm_baselines(
        corpus, views, times, requested=requested, store=store, seed=seed, **options
    )
    networks = {name: trainer.train_baselines(task, None) for name, trainer in trainers.items()}
    for method, features in predict_baselines(BASELINES, task, svms, networks, step).items():
        predictions |= {
            f"{method}, {name}".removesuffix(", all"): probabilities
            for name, probabilities in features.items()
        }
    return predictions, (coarse, fine, clusters, weights)


def ablate_hierarchy(flat_probabilities, targets, coarse, fine, clusters, weights):
    """Return H-AN's probabilities with each stage replaced in turn, by title."""
    conditional = flat_probabilities.copy()
    for events in clusters:
        conditional[:, events] /= flat_probabilities[:, events].sum(axis=1, keepdims=True)
    unit_weights = np.ones((len(clusters), 1))
    return {
        "H-AN, its cluster by LF-AN": combine_predictions(
            flat_probabilities, fine, clusters, weights
        ),
        "H-AN, within the cluster by LF-AN": combine_predictions(
            coarse, conditional[None], clusters, unit_weights
        ),
        "H-AN, even fusion weights": combine_predictions(
            coarse, fine, clusters, np.ones_like(weights)
        ),
        "H-AN, told the cluster": combine_predictions(1.0 * targets, fine, clusters, weights),
    }


def evaluate_fold(fold, catalog, options, backbone, store, seed):
    """Yield the error and log loss of each method on each test album of `fold`."""
    split_fractions = DEFAULTS.model_dump(include={"test_share", "validation_share"})
    corpus = Corpus.from_tables(
        catalog,
        split_albums(build_training_label_table(fold), catalog, seed=seed, **split_fractions),
    )
    albums = list(map(fold.select_trainable_albums().get, corpus.albums.names))
    targets = build_label_matrix([album.events for album in albums], corpus.events)
    vocabulary = describe_events(corpus.events, options.events or DEFAULTS.events)
    vocabulary = {
        name: [] if options.names_alone else descriptions
        for name, descriptions in vocabulary.items()
    }
    predictions = predict_with_text_prior(corpus, vocabulary, backbone, store, seed)
    if not options.only_ours:
        paper_predictions, components = predict_with_paper_methods(
            corpus, vocabulary, backbone, store, seed
        )
        predictions |= paper_predictions | ablate_hierarchy(
            paper_predictions["LF-AN"], targets, *components
        )
    for method, probabilities in predictions.items():
        for row in corpus.get_split_indices("test"):
            name, album = corpus.albums.names[row], albums[row]
            yield {
                **{"method": method, "album": name, "owner": album.owner or name},
                "event": album.events[0],
                "is_error": not targets[row, probabilities[row].argmax()],
                "loss": -np.log(max(probabilities[row] @ targets[row], 1e-12)),
            }


def print_comparison(rows, repeat_count):
    owners, random = rows["owner"].unique(), np.random.default_rng(0)
    resamples = random.multinomial(len(owners), np.ones(len(owners)) / len(owners), BOOTSTRAP_COUNT)
    weights = np.vstack([np.ones(len(owners)), resamples])

    def aggregate_by_event(method_rows, aggregation):
        """Return shape (1 + resamples, events); row 0 is the original sample."""
        table = method_rows.pivot_table("is_error", "owner", "event", aggregation, fill_value=0)
        return weights @ table.loc[owners].to_numpy(float)

    def format_interval(samples, digits):
        lower_bound, upper_bound = np.percentile(samples[1:], [2.5, 97.5], method="nearest")
        return f"{samples[0]:.{digits}f} ({lower_bound:.2f} to {upper_bound:.2f})"

    model_rows = rows[rows["method"] == "model"]
    albums, model_errors = (
        aggregate_by_event(model_rows, "count"),
        aggregate_by_event(model_rows, "sum").sum(axis=1),
    )
    print(
        f"{len(model_rows) / repeat_count:.1f} test albums a repeat;"
        f" in all {model_rows['album'].nunique()} of "
        f"{len(owners)} owners and {model_rows['event'].nunique()} events\n"
        "| Method | Recall | Errors | Log loss | The model's errors over these |\n"
        "|---|---|---|---|---|"
    )
    recalls = {}
    for method, method_rows in rows.groupby("method", sort=False):
        errors = aggregate_by_event(method_rows, "sum")
        recall = recalls[method] = 1 - np.nanmean(errors / np.where(albums, albums, np.nan), axis=1)
        ratio = (model_errors + 1e-9) / (errors.sum(axis=1) + 1e-9)
        print(
            f"| {method} | {format_interval(recall, 3)} |"
            f" {method_rows['is_error'].sum() / repeat_count:.1f} "
            f"| {method_rows['loss'].mean():.2f} | {format_interval(ratio, 2)} |"
        )
    for method_a, method_b in (("model", "zero-shot"), ("H-AN", "LF-AN")):
        if method_a in recalls:
            print(
                f"Recall of {method_a} less {method_b}:"
                f" {format_interval(recalls[method_a] - recalls[method_b], 3)}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="such as DATA/real_albums")
    parser.add_argument(
        "--repeats", type=int, default=1, help="the number of random fold assignments"
    )
    parser.add_argument("--only-ours", action="store_true", help="leave out the published methods")
    parser.add_argument("--events", type=Path, help="a file of other descriptions")
    parser.add_argument("--names-alone", action="store_true", help="use no descriptions")
    options, backbone, rows = parser.parse_args(), fetch_backbone(BACKBONE), []
    with tempfile.TemporaryDirectory() as temp_directory:
        dataset, store = read_dataset(options.dataset), Path(temp_directory)
        catalog = scan_dataset(dataset, cache=store).catalog
        import_dataset_embeddings(catalog, dataset.embeddings, backbone, store=store)
        for seed in range(options.repeats):
            for fold in split_by_owner(dataset, seed):
                rows += evaluate_fold(fold, catalog, options, backbone, store, seed)
    print_comparison(pd.DataFrame(rows), options.repeats)


if __name__ == "__main__":
    main()
