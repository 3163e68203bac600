"""After any sequence of corrections and runs, the server's tables equal those of a fresh run."""

import os
import random
import shutil
from collections import defaultdict
from datetime import datetime, timedelta

import numpy as np
import pytest
from correction_model import run_simulation
from PIL import Image
from server_support import Client, make_results, parse_data_chunk, save_snapshot
from support import create_image, read_csv, save_image

from albumevents.api import label_photos
from albumevents.outputs.gallery.groups import describe_groups
from albumevents.outputs.tables import sort_tables
from albumevents.photo_labels.annotate import Labeller
from albumevents.photo_labels.same_label import SameLabelModel
from albumevents.pipeline import incremental
from albumevents.pipeline.artifacts import GROUPED
from albumevents.server.library import LiveLibrary
from albumevents.server.writer import write_results
from albumevents.storage.files import compute_file_hash
from albumevents.storage.tables import read_table

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("ALBUMEVENTS_SEEDS", "1")))
HOME, ROME = (52.5, 13.4), (41.9, 12.5)


def save_photo(path, photo_index, image_seed, capture_time=None, coordinates=None):
    """Save a photo. Photos with the same `image_seed` are similar."""
    exif = Image.Exif()
    if capture_time:
        exif.get_ifd(0x8769)[0x9003] = f"{capture_time:%Y:%m:%d %H:%M:%S}"
    if coordinates:
        exif.get_ifd(0x8825).update(
            {1: "N", 2: (coordinates[0], 0, 0), 3: "E", 4: (coordinates[1], 0, 0)}
        )
    return save_image(
        Image.blend(create_image(10_000 + image_seed), create_image(photo_index), 0.25),
        path,
        exif=exif,
    )


def approximate_rows(rows, error):
    return [pytest.approx(row, abs=error) for row in rows]


def convert_rows(table):
    """Return the rows of `table`, with times as text, since `approx` rejects them."""
    rows = table.to_pylist()
    return [{k: str(v) if isinstance(v, datetime) else v for k, v in row.items()} for row in rows]


class ServerHarness:
    def __init__(self, directory, tiny_model, **settings):
        self.photos, self.results, self.fresh = (
            directory / n for n in ("photos", "results", "fresh")
        )
        self.settings = {"backbone": str(tiny_model), "store": directory / "store", **settings}
        self.client = None

    def run(self):
        """Run the pipeline, and start the server or make it load the new results."""
        if self.client:
            save_snapshot(self.photos, self.results, **self.settings)
            self.client.library.load_new_results()
        else:
            self.client = Client(make_results(self.photos, self.results, **self.settings))

    def restart(self):
        self.client = Client(LiveLibrary(self.results, write_results))

    def run_background_tasks(self):
        """Write the tables and load any refreshed snapshot, as the background threads would."""
        for _ in range(2):
            assert self.client.library.write_tables()
            self.client.library.load_new_results()
        assert self.client.get("status")["tables_current"]

    def assert_matches_fresh_run(self):
        """Compare the server with `label_photos`, and return the page's groups."""
        self.fresh.mkdir(exist_ok=True)
        for path in self.results.glob("corrections.*"):
            shutil.copy(path, self.fresh)
        albums, photos, _ = label_photos(
            self.photos, results=self.fresh, threads=1, **self.settings
        )
        page_groups, state = self.client.get_groups(), self.client.library.loaded.view.state
        self.tables = [convert_rows(albums), convert_rows(photos)]
        live = sort_tables(state.albums, state.photos)
        assert [convert_rows(live_table) for live_table in live] == [
            approximate_rows(rows, 2e-5) for rows in self.tables
        ]

        groups = list(describe_groups(photos, albums))
        assert len(groups) == len(page_groups)
        for _, summary, chunks in groups:
            members = page_groups[summary["album"] or summary["month"]]
            rows = [row for chunk in chunks.values() for row in parse_data_chunk(chunk.decode())]
            assert members["rows"] == approximate_rows(rows, 0.0011)  # The page has three decimals.
            for key in summary.keys() - {"pieces", "answered", "doubtful", "confidence"}:
                assert members[key] == summary[key]
        return page_groups

    def assert_tables_written(self):
        self.run_background_tasks()
        written_tables = [
            convert_rows(read_table(self.results / n))
            for n in ("work/albums.parquet", "photos.parquet")
        ]
        assert written_tables == [approximate_rows(rows, 2e-5) for rows in self.tables]
        for name, column, rows in zip(
            ("albums", "photos"), ("title", "path"), self.tables, strict=True
        ):
            csv_values = [
                row[column].removeprefix("'") for row in read_csv(self.results / f"{name}.csv")
            ]
            assert csv_values == [row[column] for row in rows]


class ModelHarness(ServerHarness):
    """The interface that the model-based test of corrections drives."""

    def rerun(self, files):
        shutil.rmtree(self.photos, ignore_errors=True)
        for file in files:
            save_photo(self.photos / file.path, file.content, file.content % 3, file.taken)
        self.run()

    def get_photo_hash(self, path):
        return compute_file_hash(self.photos / path)

    def save(self, action):
        self.client.add_correction(**action)

    def undo(self, key):
        self.client.undo_correction(key)

    def get_albums(self):
        page_groups, paths = self.assert_matches_fresh_run(), defaultdict(set)
        for row in self.tables[1]:  # The page shows one of a photo's copies.
            paths[row["album"]].add(row["path"])
        covers = {
            name: {"cover": members["cover"]["photo_hash"]} for name, members in page_groups.items()
        }
        return {name: {"paths": members, **covers.get(name, {})} for name, members in paths.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_server_matches_a_fresh_run_across_corrections_undos_and_reruns(tmp_path, tiny_model, seed):
    run_simulation(harness := ModelHarness(tmp_path, tiny_model, group_by="folder"), seed, 24)
    harness.restart()
    harness.assert_matches_fresh_run()
    harness.assert_tables_written()


def make_camera_roll(photos):
    """Write occasions of three appearances, plus unassigned photos, screenshots and copies."""
    photo_indices = iter(range(1000))
    for day in range(8):
        directory = ["Wedding", "Rome", "Camera"][min(day, 2)]
        for minute in range(5 + 4 * (day < 2)):
            capture_time = datetime(2024, 1, 6, 10) + timedelta(days=21 * day, minutes=3 * minute)
            path, coordinates = (
                f"{directory}/IMG_{(photo_index := next(photo_indices)):04}.jpg",
                ROME if day % 4 == 1 else HOME,
            )
            save_photo(
                photos / path,
                photo_index,
                day % 3,
                capture_time,
                coordinates if minute % 3 else None,
            )
    for month in (7, 8, 9):
        save_photo(
            photos / f"Camera/IMG_9{month}.jpg",
            next(photo_indices),
            month,
            datetime(2024, month, 1, 9),
        )
    for directory, day in (("Wedding", 6), ("Camera", 27)):
        path = photos / directory / f"Screenshot_202401{day:02}-100400.png"
        save_image(create_image(next(photo_indices)), path)
    shutil.copy(photos / "Wedding/IMG_0002.jpg", photos / "Rome/copy.jpg")


def apply_random_action(client, groups, generator, correction_ids):
    albums = [name for name, group in groups.items() if group["album"]]
    album, other_album = (
        {"album": name, "photo": groups[name]["cover"]} for name in generator.sample(albums, 2)
    )

    def to_photo_references(rows):
        return [{key: row[key] for key in ("path", "photo_hash")} for row in rows]

    members, all_rows = (
        to_photo_references(groups[album["album"]]["rows"]),
        [r for g in groups.values() for r in g["rows"]],
    )
    sampled_photos = to_photo_references(
        generator.sample(all_rows, 3)
        + [r for r in all_rows if r["junk"] and generator.random() < 0.3]
    )
    event = {"field": "event", "value": generator.choice(["hike", "Regatta", "regatta", "none"])}
    scene = {"field": "scene", "value": generator.choice(["coast", "Attic|barn", "barn|forest"])}
    choices = [
        *[("label", {**event, "album": album})] * 3,
        (
            "label",
            {
                **event,
                "value": groups[album["album"]]["best_guess"],
                "album": album,
                "negate": True,
            },
        ),
        ("label", {**generator.choice([event, scene]), "photos": sampled_photos}),
        ("label", {**scene, "album": album}),
        ("move", {"photos": sampled_photos, "to": generator.choice([album, "Best of", None])}),
        ("rename", {"album": album, "name": generator.choice(["Rome", "Christmas"])}),
        ("cover", {"album": album, "photo": generator.choice(members)}),
    ]
    if len(albums) > 3:
        choices += [
            ("merge", {"album": album, "into": other_album}),
            ("dissolve", {"album": album}),
        ]
    if len(members) > 3:
        choices += [("split", {"album": album, "photo": members[-2]})]
    if correction_ids and generator.random() < 0.2:
        client.undo_correction(correction_ids.pop(generator.randrange(len(correction_ids))))
    else:
        kind, action = generator.choice(choices)
        correction_ids.append(client.add_correction(kind, **action))


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 16), ({"propagation": "paper"}, 5), ({"quick": True}, 4), ({"limit": 5}, 4)],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_server_matches_a_fresh_run_on_a_camera_roll(tmp_path, tiny_model, settings, steps, seed):
    make_camera_roll((harness := ServerHarness(tmp_path, tiny_model, **settings)).photos)
    harness.run()
    generator, correction_ids = random.Random(seed), []
    for _ in range(steps):
        apply_random_action(harness.client, harness.client.get_groups(), generator, correction_ids)
        if settings.keys() & {"quick", "limit"}:  # A correction may need other photos encoded.
            harness.run_background_tasks()
        harness.assert_matches_fresh_run()
    harness.assert_tables_written()


@pytest.mark.parametrize(("max_count", "albums"), [(4, 0), (5, 1)])
def test_server_encodes_at_most_the_maximum_under_a_limit(
    tmp_path, tiny_model, monkeypatch, max_count, albums
):
    monkeypatch.setattr(incremental, "MAX_PHOTOS_TO_ENCODE", max_count)
    harness = ServerHarness(tmp_path, tiny_model, limit=1, group_by="folder")
    for index in range(10):
        year = 2020 + index // 5
        save_photo(
            harness.photos / f"{year}/{index}.jpg", index, 0, datetime(year, 5, 1, 10, index)
        )
    harness.run()
    harness.client.add_correction("dissolve", album=harness.client.get_album_reference("2021"))
    harness.run_background_tasks()
    assert len(read_csv(harness.results / "albums.csv")) == albums


def test_correction_recomputes_only_the_affected_albums(tmp_path, tiny_model, monkeypatch):
    make_camera_roll((harness := ServerHarness(tmp_path, tiny_model)).photos)
    harness.run()
    client, linked, run_pipeline = harness.client, [], incremental.run_pipeline

    def record_albums(context, artifacts, names):
        linked.append(set(artifacts.get(GROUPED)["album"].to_pylist()))
        run_pipeline(context, artifacts, names)

    monkeypatch.setattr(incremental, "run_pipeline", record_albums)
    names = sorted(name for name, group in client.get_groups().items() if group["album"])
    client.add_correction(
        "merge", album=client.get_album_reference("Rome"), into=client.get_album_reference(names[0])
    )
    similar_albums = ["Wedding", names[1], names[4]]  # Days 0, 3 and 6.
    for name in similar_albums[:2]:
        client.add_correction(
            "label", field="event", value="Regatta", album=client.get_album_reference(name)
        )
    assert linked == [{names[0]}, {similar_albums[0]}, set(similar_albums[1:])]
    assert harness.assert_matches_fresh_run()[similar_albums[2]]["event"] == "Regatta"

    harness.assert_tables_written()
    harness.restart()
    assert len(linked) == 3  # Up-to-date tables are loaded, not recomputed.


def test_same_label_training_pairs_are_independent_of_corrections(
    tmp_path, tiny_model, monkeypatch
):
    fitted, fit = [], SameLabelModel.fit
    monkeypatch.setattr(
        SameLabelModel, "fit", lambda *arguments: fitted.append(arguments) or fit(*arguments)
    )
    # The tiny model's confidence is too low for any photo to be a seed.
    monkeypatch.setattr(Labeller, "_get_seed_labels", lambda _, batch: np.zeros(len(batch), int))
    make_camera_roll((harness := ServerHarness(tmp_path, tiny_model)).photos)
    harness.run()
    client, before = harness.client, np.sort(fitted[0][0]["time"])
    screenshots = [p for p in client.get_photo_references("2024-01") if "Screenshot" in p["path"]]
    client.add_correction("label", field="scene", value="coast", photos=screenshots)
    client.add_correction("move", photos=client.get_photo_references("Rome")[:3], to=None)
    client.add_correction(
        "merge",
        album=client.get_album_reference("Rome"),
        into=client.get_album_reference("Wedding"),
    )
    harness.assert_matches_fresh_run()
    assert len(fitted) == 4  # For events and scenes, by each of the two runs.
    assert len(before) > 100
    np.testing.assert_array_equal(np.sort(fitted[2][0]["time"]), before)
