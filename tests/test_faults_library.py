"""Damaged files, unmounted drives, concurrent runs and forced runs, on finished results."""

import shutil

import pytest
from faults import LABELS, Site, damage_file, unmount_temporarily
from support import (
    compute_reference_embeddings,
    count_encoded_photos,
    create_image,
    read_csv,
    save_image,
)

from albumevents.api import label_photos
from albumevents.errors import UserError
from albumevents.features.store import FeatureStore
from albumevents.search import search
from albumevents.storage.files import compute_file_hash

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished_site(tmp_path_factory, tiny_model):
    directory = tmp_path_factory.mktemp("library")
    site = Site.with_library(directory, tiny_model, store=directory / "nas/store")
    site.run("sidecars")
    return site, site.read_files(*LABELS), site.read_sidecars()


@pytest.fixture
def site(finished_site):
    """Yield the finished site. Each test must leave results equal to the clean run's."""
    site, labels, sidecars = finished_site
    yield site
    assert (site.read_files(*LABELS), site.read_sidecars()) == (labels, sidecars)
    assert site.list_partial_files() == []


def find_first_shard(store, space):
    return min(store.glob(f"{space}-*/*.parquet"))


def test_damaged_caches_and_shards_are_rebuilt(site):
    store = site.config["store"]
    site.run("-n")  # Planning reads the new sidecars into its cache.
    damage_file(find_first_shard(store, "thumbnail"), "zeroed")
    damage_file(find_first_shard(store, "embedding"), "flipped")
    damage_file(min(site.results.glob("work/scan_cache/*/*.parquet")), "cut")
    damage_file(site.results / "work/scan_cache/sidecars", "flipped")
    assert "were damaged: run the same command again" in site.run_until_error("--forceall")
    shutil.rmtree(site.results / "gallery/thumbnails")
    assert count_encoded_photos(site.run()) == 9
    assert len(list(store.glob("*/*.damaged"))) == 2


@pytest.mark.parametrize(
    ("name", "kind", "stage"),
    [
        ("work/annotation/scores.safetensors", "flipped", "propagate_labels"),
        ("work/grouped.parquet", "cut", "link_photos"),
    ],
)
def test_damaged_intermediate_file_is_named_in_the_error(site, name, kind, stage):
    damage_file(site.results / name, kind)
    assert f"{site.results / name} is damaged" in site.run_until_error("-R", stage)
    assert count_encoded_photos(site.run("-R", f"results/{name}")) == 0


def test_photos_changed_or_deleted_during_a_run_are_retried(site, tiny_model, tiny_backbone):
    album = site.directory / "photos/new"
    changes, deleted_path = (
        save_image(create_image(seed), album / f"{seed}.png") for seed in (50, 51)
    )
    old_hash, later_path = (
        compute_file_hash(changes),
        save_image(create_image(52), site.directory / "later.png"),
    )
    code = f"shutil.copy({str(later_path)!r}, {str(changes)!r}); os.remove({str(deleted_path)!r})"
    site.schedule_fault("extract_features", code)
    assert "Warning: some photos changed or could not be read" in site.run("annotate")
    reasons = [row["reason"] for row in read_csv(site.results / "skipped.csv")]
    assert reasons == ["changed during the run", "cannot be read: No such file or directory"]

    assert count_encoded_photos(site.run("features")) == 1
    store = FeatureStore(site.config["store"], tiny_backbone.image_space)
    assert store.locate_keys({old_hash}) == {}
    (expected_embedding,) = compute_reference_embeddings(tiny_model, [create_image(52)])
    assert store.read_vectors([compute_file_hash(later_path)])[0] @ expected_embedding > 0.999

    # A directory that is missing only during the scan leaves the planned listing unchanged.
    shutil.rmtree(album)
    original_path, moved_path = site.directory / "photos/two", site.directory / "two"
    site.schedule_fault("scan_photos", f"os.rename({str(original_path)!r}, {str(moved_path)!r})")
    site.run("catalog")
    moved_path.rename(original_path)
    site.run()


@pytest.mark.parametrize(
    ("drive", "leaves_mount_point", "message"),
    [
        ("photos", False, "photos does not exist"),
        ("photos", True, "No JPEG"),
        ("drive", True, "linked is missing or empty"),
        ("drive/album", True, "linked is missing or empty"),
        ("nas", True, "store is missing or empty"),
        ("nas/store", True, "store is missing or empty"),
    ],
)
def test_unmounted_drive_is_reported_and_results_stay_unchanged(
    site, drive, leaves_mount_point, message
):
    with unmount_temporarily(site.directory / drive, leaves_mount_point=leaves_mount_point):
        assert message in site.run_until_error("sidecars")


@pytest.mark.parametrize(
    ("drive", "stage"),
    [("drive", "scan_photos"), ("photos", "extract_features"), ("nas", "group_photos")],
)
def test_drive_unmounted_during_a_run_stops_it(site, drive, stage):
    original_path, moved_path = site.directory / drive, site.directory / "unplugged"
    albums = (site.results / "albums.csv").read_bytes()
    site.schedule_fault(
        stage,
        f"os.rename({str(original_path)!r}, {str(moved_path)!r}); os.mkdir({str(original_path)!r})",
    )
    assert "became unavailable during the run" in site.run_until_error("sidecars", "-R", stage)
    assert (site.results / "albums.csv").read_bytes() == albums
    moved_path.rename(original_path)
    assert count_encoded_photos(site.run()) == 0


def test_active_run_allows_readers_and_rejects_other_runs(site, tiny_model):
    directory, store = site.directory, site.config["store"]
    matches, rows = search("balloons", site.results), read_csv(site.results / "photos.csv")
    results = site.read_files(*LABELS)
    settings = {"backbone": tiny_model, "events": directory / "events.yaml", "store": store}
    with site.pause_at("export_tables", "-R", "export_tables"):
        assert "Another run is using" in site.run_until_error()
        with pytest.raises(UserError, match="Another run is using"):
            label_photos(directory / "photos", results=site.results, **settings)
        assert "export_tables" in site.run("-l")
        assert search("balloons", site.results) == matches
        assert site.read_files(*LABELS) == results
        corrections = site.results / "corrections.csv"
        labels = label_photos(directory / "photos", corrections=corrections, **settings)
        assert labels.photos["event"].to_pylist() == [row["event"] for row in rows]
    assert "Nothing to be done" in site.run()


def test_forced_runs_keep_user_files_and_features(site):
    names = ("notes.txt", "flickr/review.csv", "flickr/state.sqlite", "flickr/photos/1/1.jpg")
    names += ("gallery/notes.txt", "corrected/notes.txt", "work/.notes.partial", "model/model.json")
    user_files = [site.results / name for name in names]
    for path in user_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    protected_files = [
        *user_files,
        *site.results.glob("corrections*.*"),
        *site.results.glob("corrections_history/*"),
        *site.config["store"].glob("*-*/*"),
    ]
    before = {path: path.read_bytes() for path in protected_files}
    for flags in (["--delete-all-output"], ["--forceall"]):
        assert count_encoded_photos(site.run(*flags)) == 0
        assert {path: path.read_bytes() for path in protected_files} == before
    for path in user_files:
        path.unlink()
