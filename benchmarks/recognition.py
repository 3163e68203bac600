"""Evaluate recognition without training, on labelled albums with uninformative directory names.

DATA holds `albums/<Event>/<album>/`, `sports8/` and `scenes/`, as docs/benchmarks.md describes.
"""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageDraw

from albumevents.api import label_photos
from albumevents.recognition.vocabulary import load_vocabulary


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def evaluate_directory(title, directory, events, true_events, store):
    """Print the accuracy against `true_events`, by album; return the album and photo rows."""
    labels = label_photos(directory, events=events, store=store, group_by="folder")
    albums = labels.albums.to_pylist()
    is_correct = [row["event"] == true_events[row["album"]] for row in albums]
    unknown_count = sum(row["event"] == "unknown" for row in albums)
    print(
        f"{title}: {sum(is_correct)} of {len(albums)} right ({np.mean(is_correct):.3f}),"
        f" {unknown_count} unknown"
    )
    return albums, labels.photos.to_pylist()


def copy_files(directory, paths):
    directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copyfile(path, directory / path.name)


def evaluate_cufed(data, temp_directory, store):
    """Evaluate the whole albums, and 25 samples of six photos from each."""
    random, true_events = np.random.default_rng(0), {}
    for index, album in enumerate(sorted(data.glob("*/*"))):
        paths = sorted(album.iterdir())
        copy_files(temp_directory / "whole" / str(index), paths)
        for draw in range(25):
            copy_files(temp_directory / "six" / f"{index}.{draw}", random.permutation(paths)[:6])
            true_events[str(index)] = true_events[f"{index}.{draw}"] = album.parent.name
    albums, _ = evaluate_directory(
        "Real albums, cufed", temp_directory / "whole", "cufed", true_events, store
    )
    print("  confidences", [round(row["confidence"], 2) for row in albums])
    albums, _ = evaluate_directory(
        "Six photos of each, cufed", temp_directory / "six", "cufed", true_events, store
    )
    incorrect = [
        row for row in albums if row["event"] not in (true_events[row["album"]], "unknown")
    ]
    print(
        "  confidences of the wrong ones", sorted(round(row["confidence"], 2) for row in incorrect)
    )


def evaluate_sports(data, split, temp_directory, store):
    rows = [row for row in read_csv(data / "albums.csv") if row["split"] == split]
    directory_names = {
        album: str(index) for index, album in enumerate(sorted({row["album"] for row in rows}))
    }
    true_events, directory = (
        {directory_names[row["album"]]: row["event"] for row in rows},
        temp_directory / "sports",
    )
    for row in rows:
        copy_files(directory / directory_names[row["album"]], [data / row["path"]])
    names = sorted({row["event"] for row in rows})
    descriptions = {name: load_vocabulary("flickr22")[name] for name in names}
    relevant = {
        f"{directory_names.get(row['album'])}/{Path(row['path']).name}": row["relevant"] == "1"
        for row in read_csv(data / "relevant.csv")
    }
    for title, events in {"8 descriptions": descriptions, "8 names alone": names}.items():
        (temp_directory / "events.yaml").write_text(yaml.safe_dump(events))
        title = f"sports8 {split}, {title}"
        albums, photos = evaluate_directory(
            title, directory, temp_directory / "events.yaml", true_events, store
        )
        is_relevant = np.array([relevant[row["path"]] for row in photos])
        importance = np.array([float(row["importance"]) for row in photos])
        margins = importance[is_relevant, None] - importance[~is_relevant]
        cover_precision = np.mean([relevant[row["cover"]] for row in albums])
        print(
            f"  importance AUC {(np.sign(margins).mean() + 1) / 2:.3f},"
            f" covers on topic {cover_precision:.3f}"
        )
    evaluate_directory(f"sports8 {split}, flickr22", directory, "flickr22", true_events, store)


def evaluate_non_events(scenes, temp_directory, store):
    directory = temp_directory / "none"
    for room_name in ("Office", "Bedroom"):
        paths = sorted((scenes / room_name).iterdir())
        copy_files(directory / room_name, paths)
        for start in range(0, len(paths), 5):
            copy_files(directory / f"{room_name}-{start}", paths[start : start + 5])
    random = np.random.default_rng(1)
    words = ["inbox", "reply", "meeting", "today", "settings", "search", "total", "order", "help"]
    for kind in ("noise", "screenshots"):
        (directory / kind).mkdir()
    for index in range(15):
        noise = random.integers(0, 256, (375, 500, 3), np.uint8)
        Image.fromarray(noise).save(directory / "noise" / f"{index}.jpg")
        screen = Image.new("RGB", (720, 1280), ("white", "silver")[index % 2])
        text = "\n".join(" ".join(random.choice(words, random.integers(2, 7))) for _ in range(30))
        ImageDraw.Draw(screen).text((30, 60), text, "black", font_size=30, spacing=12)
        screen.save(directory / "screenshots" / f"{index}.png")
    true_events = {album.name: "unknown" for album in directory.iterdir()}
    for events in ("pec", "everyday"):
        evaluate_directory(
            f"Rooms, noise and screenshots, {events}", directory, events, true_events, store
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["train", "test"], default="train")
    parser.add_argument("--store", type=Path, help="a feature store to reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        store = options.store or temp_directory / "store"
        evaluate_cufed(options.data / "albums", temp_directory, store)
        evaluate_sports(options.data / "sports8", options.split, temp_directory, store)
        evaluate_non_events(options.data / "scenes" / options.split, temp_directory, store)


if __name__ == "__main__":
    main()
