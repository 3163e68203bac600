"""Write a trained model's directory."""

from collections.abc import Mapping
from pathlib import Path

from albumevents.features.backbone import Backbone
from albumevents.recognition.models.fusion import FEATURES, VIEWS
from albumevents.recognition.models.model_card import WEIGHTS, ModelCard
from albumevents.recognition.scoring import Scoring
from albumevents.recognition.vocabulary import Vocabulary
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Tree, save_tree


def save_model(
    output_directory: Path,
    events: list[str],
    parts: Mapping[str, Tree],
    networks: Mapping[str, Backbone],
    *,
    untrained: Vocabulary,
    method: str,
    seed: int,
) -> None:
    """Write the model card, and the weights in `parts` that labelling with `method` needs.

    A `refined` model also stores the zero-shot classifier of the `untrained` events.
    """
    if method == "refined":
        weights, record = parts["refined"]["model"], parts["refined"]["record"]
        networks = {"backbone": networks["backbone"]}
        if untrained:
            untrained_classifier = TextClassifier.encode(untrained, networks["backbone"])
            examples = parts["refined"]["examples"]
            weights = {**weights, "untrained": untrained_classifier.to_tree(), "examples": examples}
            events = [*events, *untrained]
    else:
        record = parts["coarse"]["recipe"]
        weights = {
            "views": {name: parts[f"view-{name}"] for name in VIEWS},
            "time_scale": parts["times"]["scale"],
            "coarse": parts["coarse"]["network"],
            "clusters": parts["clusters"]["clusters"],
            "fine": {feature: parts[f"fine-{feature}"]["classifiers"] for feature in FEATURES},
            "weights": parts["fusion"]["weights"],
        }
    network_revisions = {
        role: {"name": network.name, "revision": network.revision}
        for role, network in networks.items()
    }
    save_tree(weights, output_directory / WEIGHTS)
    ModelCard(method, events, network_revisions, {**record, "seed": seed}, Scoring()).save(
        output_directory
    )
