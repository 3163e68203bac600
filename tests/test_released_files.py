"""Compatibility with files stored by 0.2.0 and 0.4.0. test_golden.py checks result tables."""

import pyarrow.parquet as pq
import pytest
from fake_immich import KEY, FakeImmichServer, Immich
from flickr_support import EVENTS, run_crawl
from released_fixture import (
    assert_matches_golden,
    extract_release,
    label_without_encoding,
    read_embedding_shards,
    read_expected,
    read_files,
)
from support import count_encoded_photos, read_csv, run_snakemake

from albumevents.exports.folders import export_folders
from albumevents.exports.gallery import export_gallery
from albumevents.exports.immich import export_immich, remove_from_immich
from albumevents.exports.selection import select
from albumevents.library.catalog import scan
from albumevents.outputs.gallery.thumbnail_files import add_thumbnails
from albumevents.outputs.sidecars.update import remove_tags, write_tags
from albumevents.research.flickr.dataset import balance_albums
from albumevents.research.flickr.records import read_manifest
from albumevents.research.flickr.review import read_review
from albumevents.research.flickr.settings import FlickrSettings

pytestmark = pytest.mark.slow

# In the 0.2.0 archive, these directories were renamed after the last run.
RENAMED_DIRECTORIES = {f"a0{index}": f"b0{index}" for index in range(4)}


@pytest.fixture
def release_0_2(tmp_path):
    extract_release("0.2.0", tmp_path)
    (tmp_path / "answers.json").rename(tmp_path / "expected.json")
    return tmp_path


@pytest.fixture
def release_0_4(tmp_path):
    return extract_release("0.4.0", tmp_path)


@pytest.fixture(params=["release_0_2", "release_0_4"])
def release(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def upgraded_release(tmp_path_factory):
    """The files of 0.4.0 after the one workflow run that an upgrade needs."""
    directory = extract_release("0.4.0", tmp_path_factory.mktemp("upgraded"))
    shards = read_embedding_shards(directory)
    config = {"photos": "photos", "events": "events.yaml", "store": "store"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALBUMEVENTS_CACHE", str(directory / "cache"))
        output = run_snakemake(
            directory, **config, backbone=directory / "backbone", sidecar_min_confidence=0
        )
    assert (count_encoded_photos(output), read_embedding_shards(directory)) == (0, shards)
    return directory


@pytest.fixture
def immich_server(upgraded_release, monkeypatch):
    """A fake Immich server as the exports of 0.4.0 and two edits by the user left it."""
    monkeypatch.setenv("IMMICH_API_KEY", KEY)
    monkeypatch.setattr("albumevents.exports.immich.tags.MIN_POLL_SECONDS", 0)
    state_path = upgraded_release / "results/immich.sqlite"
    released_state = state_path.read_bytes()
    with FakeImmichServer() as server:
        expected_immich_state = read_expected(upgraded_release)["immich"]
        server.immich = Immich(
            **{name: expected_immich_state[name] for name in ("assets", "albums", "tags", "names")}
        )
        yield server
    state_path.write_bytes(released_state)


def label_0_2_library(directory, **settings):
    labels = label_without_encoding(directory, **settings)
    assert (len(labels.photos), len(labels.skipped)) == (36, 0)
    return labels


def read_catalog(directory):
    with (directory / "results/catalog.parquet").open("rb") as file:
        return pq.ParquetFile(file).read()


@pytest.mark.parametrize("method", ["refined", "H-AN"])
def test_0_2_model_returns_recorded_predictions(release_0_2, method):
    albums = label_0_2_library(release_0_2, model=release_0_2 / "models" / method).albums
    rows = {row["album"]: row for row in albums.to_pylist()}
    for recorded_prediction in read_expected(release_0_2)["models"][method]:
        album = RENAMED_DIRECTORIES.get(recorded_prediction["album"], recorded_prediction["album"])
        expected = recorded_prediction | {"album": album}
        assert {name: rows[album][name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_0_2_corrections_follow_renamed_directories(release_0_2):
    results, model = release_0_2 / "results", release_0_2 / "models/refined"
    corrections = (results / "corrections.csv").read_bytes()
    albums, photos, _ = label_0_2_library(release_0_2, results=results, model=model)
    albums = {row["album"]: row for row in albums.to_pylist()}
    photos = {row["path"]: row for row in photos.to_pylist()}
    assert photos["b00/0.jpg"]["album"] == albums["Fête d'été"]["title"] == "Fête d'été"
    assert (albums["b01"]["event"], albums["b01"]["confidence"]) == ("regatta", 1)
    assert [photos["b02/1.jpg"][name] for name in ("scene", "scene_source")] == ["kitchen", "user"]
    assert albums["b03"]["best_guess"] != "red"
    assert (results / "corrections.csv").read_bytes() == corrections


@pytest.mark.parametrize(
    ("fixture_name", "sidecar_count", "user_keywords"),
    [("release_0_2", 36, ["a16", "mine"]), ("release_0_4", 72, ["concert", "mine"])],
)
def test_sidecar_tags_are_not_evidence_and_can_be_replaced_and_removed(
    request, fixture_name, sidecar_count, user_keywords
):
    release = request.getfixturevalue(fixture_name)
    root = release / "photos"
    sidecars = read_files(root, "**/*.xmp")
    assert len(sidecars) == sidecar_count
    assert any(b" 202" in content for content in sidecars.values())  # The years in album titles.
    catalog = scan.scan_directory(root, cache=release / "scan_cache").catalog
    assert catalog["keywords"].drop_null().to_pylist() == [user_keywords]

    paths = [str(path.relative_to(root).with_suffix("")) for path in sidecars]
    tags = dict.fromkeys(paths, (("albumevents", "Event", "new"),))
    assert {result.action for result in write_tags(root, tags, preview=False)} == {"update"}
    assert not any(b" 202" in content for content in read_files(root, "**/*.xmp").values())

    for path, content in sidecars.items():
        path.write_bytes(content)
    remove_tags(root)
    (user_sidecar,) = read_files(root, "**/*.xmp").values()
    assert sorted(user_sidecar.replace(b">", b" ").split()) == sorted(
        (release / "sidecar-before.xmp").read_bytes().replace(b">", b" ").split()
    )


def test_stored_thumbnails_are_used_without_photos(release):
    catalog = read_catalog(release).to_pydict()
    photos = dict(zip(catalog["photo_hash"], catalog["path"], strict=True))
    options = {"root": release / "absent", "store": release / "store", "threads": 1}
    assert add_thumbnails(release / "thumbnails", photos, **options) == (set(), [])
    assert len(read_files(release / "thumbnails")) == len(photos) > 0


def test_crawl_returns_recorded_dataset_without_requests(release, flickr):
    recorded_prediction, directory = read_expected(release)["crawl"], release / "crawl"

    def read_user_files():
        return read_files(directory, "photos/**/*") | read_files(directory, "review.csv")

    user_files = read_user_files()
    candidates = run_crawl(directory, **recorded_prediction["settings"]).candidates
    assert flickr.requests == []
    assert read_user_files() == user_files

    decisions = {key: decision.keep for key, decision in read_review(directory, EVENTS).items()}
    assert decisions == {recorded_prediction["dropped"].removeprefix("set-"): False}
    albums, _ = balance_albums(
        candidates, FlickrSettings(**recorded_prediction["settings"]), seed=0
    )
    manifest = read_manifest(release / "manifest.json")
    assert len(manifest) == 9
    assert [(a.photoset.id, a.event, a.split, [p.id for p in a.photos]) for a in albums] == [
        (entry.id, entry.event, entry.split, entry.photo_ids) for entry in manifest
    ]


def test_workflow_on_released_results_matches_golden(upgraded_release):
    for table in ("albums", "photos"):
        rows = read_csv(upgraded_release / f"results/{table}.csv")
        # The files prefix an apostrophe to text that a spreadsheet would run as a formula.
        rows = [{key: cell.removeprefix("'") for key, cell in row.items()} for row in rows]
        assert_matches_golden(f"corrected.{table}", rows)


def test_folder_export_recognises_and_prunes_released_files(upgraded_release):
    destination = upgraded_release / "exports/folders"
    photos = read_files(destination, "**/*.jpg")
    assert len(photos) == 74
    report = export_folders(select(upgraded_release / "results"), destination)
    assert "copy" not in {verb for verb, _ in report.steps}
    assert sorted(read_files(destination, "**/*.jpg").values()) == sorted(photos.values())

    # Only a file that the manifest lists can be pruned.
    export_folders(select(upgraded_release / "results", albums="Vatican"), destination, prune=True)
    assert sorted(path.name for path in destination.rglob("*.jpg")) == [
        f"IMG_000{index}.jpg" for index in range(4, 8)
    ]


def test_gallery_export_updates_released_page(upgraded_release):
    destination = upgraded_release / "exports/gallery"
    selection = select(upgraded_release / "results", albums="Vatican")
    export_gallery(selection, destination, title="For the neighbours")
    export_gallery(selection, upgraded_release / "exports/new", title="For the neighbours")
    contents = read_files(destination).values()
    assert len(contents) == len(read_files(upgraded_release / "exports/new"))
    assert any(b"For the neighbours" in content for content in contents)
    assert not any(b"For the family" in content for content in contents)


def test_immich_export_reuses_released_albums_and_keeps_user_edits(upgraded_release, immich_server):
    immich = immich_server.immich
    members = {key: sorted(album["assets"]) for key, album in immich.albums.items()}
    assert len(members) == 17
    export_immich(select(upgraded_release / "results"), immich_server.url)
    assert {key: sorted(album["assets"]) for key, album in immich.albums.items()} == members
    assert len(immich.find_album("Renamed in Immich")["assets"]) == 4
    assert len(immich.find_album("Ski weekend")["assets"]) == 4


def test_immich_export_repeats_tags_that_the_release_recorded_but_lost(
    upgraded_release, immich_server
):
    immich, value = immich_server.immich, "albumevents/Highlight"
    expected = immich.get_snapshot()[1][value]
    assert expected
    next(tag for tag in immich.tags.values() if tag["value"] == value)["assets"].clear()
    export_immich(select(upgraded_release / "results"), immich_server.url)
    assert immich.get_snapshot()[1][value] == expected


def test_immich_removal_deletes_released_albums_and_tags(upgraded_release, immich_server):
    remove_from_immich(upgraded_release / "results", immich_server.url)
    albums, tags = immich_server.immich.get_snapshot()
    assert [name for name, _, _ in albums] == ["Renamed in Immich"]  # It is now the user's album.
    assert not any(tags.values())
