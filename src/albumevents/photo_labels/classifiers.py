"""Score every photo for events and scenes: from text, a trained model, or the user's examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from albumevents.features.backbone import Backbone
from albumevents.features.prompts import PromptVectors
from albumevents.features.store import FeatureStore
from albumevents.library.labels import EVENT, SCENE, normalise_label
from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.scores import IMPOSSIBLE, MEASURES, Classifier, Scores, to_margins
from albumevents.photo_labels.texts import Texts
from albumevents.recognition.models.model import load_model
from albumevents.recognition.models.model_card import ModelCard
from albumevents.recognition.models.refined import RefinedModel
from albumevents.recognition.vocabulary import Vocabulary
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Floats, Tree, sigmoid, softmax

# A scene's name is less specific than an event's description, and scores this much lower.
SCENE_LOGIT_OFFSET = 3.0

# The weight of a class's SVM grows from 0 to 1 between these mean cosines to its nearest examples.
NEIGHBOUR_COUNT, MIN_COSINE, MAX_COSINE = 3, 0.8, 0.85
# The SVMs may override a base prediction if, in some class's examples, it has this fraction of the
# probability of the most frequent prediction.
MIN_EXAMPLE_FREQUENCY = 0.3
# With this many examples of every class and of `none`, the SVMs need no other classifier.
MIN_EXAMPLES_PER_CLASS = 10
# A photo that every SVM rejects this clearly is `none`, even if there were no examples of that.
MIN_NONE_MARGIN, OUT_OF_RANGE_MARGIN = -0.7, -1.5


def score_photos(
    grouped: pa.Table,
    prompts: PromptVectors,
    backbone: Backbone,
    svms: Mapping[str, Tree],
    *,
    texts: Texts,
    model: Path | None,
    store: Path,
) -> dict[str, Scores]:
    """Return each field's scores. `svms` from examples add to the text; others replace it."""
    hashes, embedding = Collections.from_catalog(grouped).hashes, backbone.image_space

    def build_text_classifier(vocabulary: Vocabulary, background: Sequence[str]) -> TextClassifier:
        return TextClassifier.from_prompts(vocabulary, background, prompts, embedding)

    scenes = build_text_classifier(texts["scenes"], texts["no_scene"])
    if scenes.bias is not None:
        scenes = replace(scenes, bias=scenes.bias + SCENE_LOGIT_OFFSET)
    events = build_text_classifier(texts["events"], texts["no_event"])
    classifiers = {
        EVENT: _load_model_classifier(model, events)
        if model
        else Classifier(events.events, events.compute_logits),
        SCENE: Classifier(scenes.events, scenes.compute_logits),
    }
    for field, field_model in svms.items():
        is_added = "examples" in field_model
        classifiers[field] = (
            combine_with_examples(classifiers[field], field_model)
            if is_added
            else build_svm_classifier(field_model)
        )
    blanks = build_text_classifier({}, texts["blank"]).background
    other_phrases = [
        text for text in (*texts["no_event"], *texts["no_scene"]) if text not in texts["blank"]
    ]
    subjects = np.vstack(
        [build_text_classifier({}, other_phrases).background, *events.phrases, *scenes.phrases]
    )

    # The store is read once, for all of these side by side.
    measures = {
        (field, name): measure
        for field, classifier in classifiers.items()
        for name in MEASURES
        if (measure := getattr(classifier, name))
    }

    def project(embeddings: Floats) -> Floats:
        blank_margin = (embeddings @ blanks.T).max(axis=1) - (embeddings @ subjects.T).max(axis=1)
        values = (measure(embeddings) for measure in measures.values())
        return np.column_stack([sigmoid(prompts.scale * blank_margin), *values])

    widths = np.cumsum([1, *(len(classifiers[field].classes) + 1 for field, _ in measures)])
    rows = FeatureStore(store, embedding).read_vectors(hashes, project)
    blank, *parts = np.hsplit(rows.reshape(len(hashes), widths[-1]), widths[:-1])
    values_by_field: dict[str, Tree] = {field: {} for field in classifiers}
    for (field, name), values in zip(measures, parts, strict=True):
        values_by_field[field][name] = values
    return {
        field: Scores(
            field_model.classes,
            blank=blank[:, 0],
            scoring=field_model.scoring,
            **values_by_field[field],
        )
        for field, field_model in classifiers.items()
    }


def _load_model_classifier(directory: Path, text: TextClassifier) -> Classifier:
    card = ModelCard.load(directory)
    if card.method == "refined" and isinstance(model := load_model(directory), RefinedModel):
        return Classifier(model.events, model.compute_photo_logits, scoring=model.scoring)
    columns = [*map(text.events.index, card.events), -1]
    return Classifier(card.events, lambda embeddings: text.compute_logits(embeddings)[:, columns])


def build_svm_classifier(svms: Tree) -> Classifier:
    """Return a classifier that uses only the trained `svms`."""
    return Classifier(
        svms["classes"],
        lambda embeddings: _compute_margins(svms, embeddings) / svms["temperature"],
        lambda embeddings: _compute_margins(svms, embeddings),
    )


def combine_with_examples(base: Classifier, svms: Tree) -> Classifier:
    """Return `base` combined with `svms` trained on the user's examples, with both's classes.

    SVMs give every photo one of their classes, however few those are. So they count only for a
    photo that is close to the examples, and in which `base` detects nothing that those lack.
    """
    by_svms, examples = build_svm_classifier(svms), svms["examples"]
    names = {normalise_label(name): name for name in base.classes}
    names |= {
        normalise_label(name): name
        for name in by_svms.classes
        if normalise_label(name) not in names
    }
    example_columns = [list(names).index(normalise_label(name)) for name in by_svms.classes]
    columns = [*example_columns, -1]
    if len(example_columns) == len(names) and min(map(len, examples)) >= MIN_EXAMPLES_PER_CLASS:
        return by_svms
    new_columns = np.full(len(names) - len(base.classes), -1)

    def compute_base_logits(embeddings: Floats) -> Floats:
        return np.insert(base.logits(embeddings), new_columns, IMPOSSIBLE, axis=1)

    means = [
        softmax(compute_base_logits(values)).mean(axis=0) for values in examples if len(values)
    ]
    example_frequency = np.max([mean / mean.max() for mean in means], axis=0)
    may_overrule = (example_frequency / MIN_EXAMPLE_FREQUENCY).clip(max=1)
    may_overrule[example_columns] = 1

    def compute_svm_weights(embeddings: Floats, probabilities: Floats) -> Floats:
        """Return each SVM's weight for each photo; the last column is for `none`."""
        similarity = np.column_stack(
            [_compute_example_similarity(embeddings, values) for values in examples]
        )
        svm_weights: Floats = similarity * (probabilities @ may_overrule)[:, None]
        return svm_weights

    def compute_logits(embeddings: Floats) -> Floats:
        base_logits = compute_base_logits(embeddings).astype(np.float64)
        probabilities = softmax(base_logits)
        svm_probabilities = compute_svm_weights(embeddings, probabilities) * softmax(
            by_svms.logits(embeddings)
        )
        probabilities *= 1 - svm_probabilities.sum(axis=1, keepdims=True).clip(max=1)
        probabilities[:, columns] += svm_probabilities
        # On the scale of `before`, so that a photo unlike all examples keeps its logits.
        combined_logits: Floats = np.log(probabilities.clip(min=1e-30))
        combined_logits += np.logaddexp.reduce(base_logits, axis=1)[:, None]
        return combined_logits

    def compute_margins(embeddings: Floats) -> Floats:
        probabilities = softmax(compute_base_logits(embeddings))
        combined, values = (
            to_margins(softmax(compute_logits(embeddings))),
            _compute_margins(svms, embeddings),
        )
        is_trusted = (compute_svm_weights(embeddings, probabilities) > 0.5) | (values < 0)
        combined[:, columns] = np.where(is_trusted, values, combined[:, columns])
        return combined

    return Classifier(
        list(names.values()), compute_logits, compute_margins, compute_base_logits, base.scoring
    )


def _compute_margins(svms: Tree, embeddings: Floats) -> Floats:
    margins: Floats = embeddings @ svms["weights"][:-1] + svms["weights"][-1]
    is_out_of_range = embeddings @ svms["centres"].T < svms["reach"]
    margins[:, :-1][is_out_of_range] = margins[:, :-1][is_out_of_range].clip(
        max=OUT_OF_RANGE_MARGIN
    )
    margins[:, -1] = margins[:, -1].clip(min=MIN_NONE_MARGIN)
    return margins


def _compute_example_similarity(embeddings: Floats, examples: Floats) -> Floats:
    """Return each embedding's similarity to its nearest `examples`, scaled from 0 to 1."""
    if not len(examples):
        return np.zeros(len(embeddings))
    nearest = np.sort(embeddings @ examples.T, axis=1)[:, -NEIGHBOUR_COUNT:]
    similarity: Floats = np.interp(nearest.mean(axis=1), (MIN_COSINE, MAX_COSINE), (0, 1))
    return similarity
