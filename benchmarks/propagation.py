"""Evaluate photo labels on real photos, mixed in one directory under uninformative names."""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

from runs import run_workflow

from albumevents.storage.files import compute_file_hash

PAPER_SETTINGS = {"propagation": "paper", "cues": "sift,colour,time,gps", "neighbours": "all"}
CAO_SCENE_NAMES = {
    "Street": "InsideCity",
    "TallBuilding": "InsideCity",
    "Industrial": "none",
    "Store": "none",
}


def flatten_directory(source, directory, field):
    """Copy the photos of `source/<label>/` to `directory`; return a CSV file of their labels."""
    directory.mkdir()
    lines = [f"path,photo_{field}"]
    for path in source.rglob("*.jpg"):
        name, label = f"{compute_file_hash(path)[:12]}.jpg", path.relative_to(source).parts[0]
        shutil.copy(path, directory / name)
        lines.append(f"{name},{CAO_SCENE_NAMES.get(label, label)}")
    directory.with_suffix(".csv").write_text("\n".join(lines))
    return directory.with_suffix(".csv")


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def evaluate_settings(title, **config):
    run_workflow("all", **config)
    print(f"\n{title}")
    for row in read_csv(config["results"] / "evaluation/photos/methods.csv"):
        print("  {method:11}{cues:10}{precision:8}{recall:8}{accuracy:8}{errors}".format(**row))


def write_corrections(results, labels_path):
    """Correct the first three incorrect photos by name, and return the corrections file's path."""
    true_events = {row["path"]: row["photo_event"] for row in read_csv(labels_path)}
    incorrect = [
        row["path"]
        for row in read_csv(results / "photos.csv")
        if row["event"] != true_events[row["path"]]
    ]
    lines = [
        "path,field,value",
        *(f"{path},event,{true_events[path]}" for path in sorted(incorrect)[:3]),
    ]
    (path := labels_path.with_name("three.csv")).write_text("\n".join(lines))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--split", choices=["train", "test"], default="train", help="the split of `scenes`"
    )
    parser.add_argument("--store", type=Path, help="a feature store to reuse")
    options = parser.parse_args()
    print("Method, cues, precision, recall, accuracy and errors")
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        base_config = {
            "results": temp_directory / "out",
            "store": options.store or temp_directory / "store",
        }
        labels_path = flatten_directory(options.data / "albums", temp_directory / "albums", "event")
        config = {
            **base_config,
            "photos": temp_directory / "albums",
            "photo_labels": labels_path,
            "events": "cufed",
        }
        evaluate_settings("Albums", **config)
        evaluate_settings(
            "With three corrections",
            **config,
            corrections=write_corrections(temp_directory / "out", labels_path),
        )
        evaluate_settings("With colour and SIFT too", **config, cues="embedding,colour,sift")
        evaluate_settings("With the paper's cues, over all pairs", **config, **PAPER_SETTINGS)

        labels_path = flatten_directory(
            options.data / "scenes" / options.split, temp_directory / "scenes", "scene"
        )
        config = {**base_config, "photos": temp_directory / "scenes", "photo_labels": labels_path}
        evaluate_settings("Scenes", **config)
        if options.split == "test":
            examples = flatten_directory(
                options.data / "scenes/train", temp_directory / "examples", "scene"
            )
            examples = shutil.move(examples, temp_directory / "examples")
            evaluate_settings("With SVM seeds", **config, scene_examples=examples)
            evaluate_settings(
                "The paper's method", **config, scene_examples=examples, **PAPER_SETTINGS
            )


if __name__ == "__main__":
    main()
