"""Exports to a fake Immich server."""

import copy
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from export_support import create_photo, create_results, create_two_albums, hash_files
from fake_immich import KEY, LIBRARY, PARTNER, FakeImmichServer

from albumevents import retry
from albumevents.cli import main
from albumevents.errors import UserError
from albumevents.exports.immich import client, export_immich, remove_from_immich
from albumevents.exports.immich import tags as tag_sync
from albumevents.exports.selection import select

ROME, SKI = ([f"{name}/IMG_{index}.jpg" for index in range(3)] for name in ("Rome", "Ski"))
ROME_TITLE, SKI_TITLE = "Rome, 10 August 2024", "Ski, 12\N{EN DASH}14 February 2023"
ROME_TAG, SKI_TAG = "Rome - 10 August 2024", "Ski - 12\N{EN DASH}14 February 2023"
AT_FIRST = [(ROME_TITLE, ROME[2], ROME), (SKI_TITLE, SKI[2], SKI)]
CHANGES = {
    "renamed": {"Rome": "Italy/Lazio"},
    "merged": {"Ski": "Rome", "Rome/IMG_0.jpg": None},
    "split": {"Ski/IMG_2.jpg": "Last day"},
    "moved": {"Ski/IMG_2.jpg": "Rome"},
    "dissolved": {"Ski": None},
}


class Site:
    def __init__(self, directory, server):
        self.root, self.server = create_two_albums(directory / "photos"), server
        self.create_labels()

    @property
    def immich(self):
        return self.server.immich

    def create_labels(self, albums=None, **options):
        self.results = create_results(
            self.root, albums=albums, sidecar_min_confidence=0.6, **options
        )

    def upload(self, paths):
        for path in paths:
            self.immich.upload(self.root / path, path)

    def export(self, *, remove=False, dry_run=False, **limits):
        self.server.requests.clear()
        export_source = self.results if remove and not limits else select(self.results, **limits)
        run_operation = remove_from_immich if remove else export_immich
        return run_operation(export_source, self.server.url, dry_run=dry_run)

    def get_albums(self):
        return self.immich.get_snapshot()[0]

    def get_album_photos(self):
        return {name.split(",")[0]: photos for name, _, photos in self.get_albums()}

    def is_settled(self):
        return not self.export().steps and not self.server.list_write_requests()


@pytest.fixture
def empty_site(tmp_path, monkeypatch):
    monkeypatch.setenv("IMMICH_API_KEY", KEY)
    monkeypatch.setattr(retry, "INITIAL_DELAY_SECONDS", 0)
    monkeypatch.setattr(tag_sync, "MIN_POLL_SECONDS", 0)
    with FakeImmichServer() as server:
        yield Site(tmp_path, server)


@pytest.fixture
def site(empty_site):
    empty_site.upload(ROME + SKI)
    return empty_site


def test_command_creates_albums_and_tags_idempotently_and_removes_them(empty_site, capsys):
    site = empty_site
    site.upload(ROME + SKI[1:])
    site.immich.upload(site.root / SKI[0], "trashed", isTrashed=True)
    site.immich.create_album(
        None, {"albumName": ROME_TITLE, "assetIds": [site.immich.get_asset_id(ROME[0])]}
    )
    site.create_labels(
        columns={ROME[0]: {"scene": "coast", "scene_confidence": 0.9, "highlight": 1}}
    )
    before, files = site.immich.get_snapshot(), hash_files(site.root.parent)
    command = ["export", "--results", str(site.results), "immich", f"{site.server.url}/api/"]

    assert main([*command, "--dry-run"]) == 0
    assert (site.server.list_write_requests(), hash_files(site.root.parent)) == ([], files)
    plan = capsys.readouterr().out.splitlines()
    assert plan[:2] == [f"create {ROME_TITLE}", f"add    3 photos to {ROME_TITLE}"]
    assert main(command) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Immich at {site.server.url}: 2 albums made, 5 photos added to albums, 7 tags given.",
        f"Immich lacks 1 photo ({SKI[0]}).",
    ]
    albums, tags = site.immich.get_snapshot()
    assert albums == [before[0][0], AT_FIRST[0], (SKI_TITLE, SKI[2], SKI[1:])]
    assert {tag: photos for tag, photos in tags.items() if photos} == {
        f"albumevents/Album/{ROME_TAG}": ROME,
        f"albumevents/Album/{SKI_TAG}": SKI[1:],
        "albumevents/Highlight": ROME[:1],
        "albumevents/Scene/coast": ROME[:1],
    }
    assert site.is_settled()
    shutil.rmtree(site.root)
    (site.results / "corrections.csv").write_text("path,field,value\nRome,event,wedding\n")
    assert main([*command, "--remove"]) == 0
    assert site.immich.get_snapshot() == before
    assert not [
        path
        for path in site.results.rglob("*.*")
        if path.is_file() and KEY.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize("version", [3.1, 4])
def test_export_reads_all_pages_and_hashes_each_file_once(site, monkeypatch, version):
    site.immich.page_size, site.immich.version = 2, version
    site.export(dry_run=True)
    opened_paths, original_open = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda p, *a, **k: opened_paths.append(p.suffix) or original_open(p, *a, **k)
    )
    site.export()
    assert site.get_albums() == AT_FIRST
    assert ".jpg" not in opened_paths


def test_external_library_is_matched_by_path_and_size(empty_site):
    site = empty_site
    shutil.copy(site.root / ROME[0], site.root / "Ski/Rome.jpg")
    site.create_labels()
    for path in ROME + SKI[:2]:
        site.immich.upload(site.root / path, path, external=f"/mnt/media/{path}")
    site.immich.upload(
        site.root / ROME[1], "a partner's", external=f"/p/{ROME[1]}", ownerId=PARTNER
    )
    site.immich.upload(site.root / ROME[2], "another size", external=f"/mnt/media/{SKI[2]}")
    site.immich.upload(site.root / ROME[0], "only its name", external="/mnt/other/Rome.jpg")
    site.export()
    assert site.get_album_photos() == {"Rome": ROME, "Ski": SKI[:2]}


def test_external_photo_is_matched_without_library_id_or_by_content(empty_site):
    site, upload = empty_site, empty_site.immich.upload
    upload(site.root / ROME[0], ROME[0], external=f"/mnt/{ROME[0]}", libraryId=None)
    upload(site.root / ROME[1], ROME[1], originalPath=str(site.root / ROME[1]), checksum="other")
    upload(site.root / ROME[2], ROME[2], originalPath="/mnt/renamed.jpg", libraryId=LIBRARY)
    upload(site.root / SKI[0], "an edited upload", originalPath=f"/data/{SKI[0]}", checksum="other")
    site.export()
    assert site.get_album_photos() == {"Rome": ROME}


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_archived_photos_and_albums_are_read_in_every_server_version(empty_site, version):
    site, immich = empty_site, empty_site.immich
    immich.version = version
    site.upload(ROME + SKI[1:])
    immich.upload(site.root / SKI[0], SKI[0], visibility="archive")
    site.export()
    site.create_labels(CHANGES["moved"])
    site.export()
    assert site.get_album_photos() == {"Rome": [*ROME, SKI[2]], "Ski": SKI[:2]}
    user_asset = immich.upload(
        create_photo(site.root.with_name("own.jpg"), 50), "own", visibility="archive"
    )
    immich.add_assets(immich.find_album("Ski")["id"], {"ids": [user_asset]})
    site.export(remove=True)
    assert site.get_album_photos() == {"Ski": [*SKI[:2], "own"]}


def test_album_of_permanently_deleted_photos_is_removed(site):
    site.export()
    for key in map(site.immich.get_asset_id, SKI):
        del site.immich.assets[key]
        for collection in (*site.immich.albums.values(), *site.immich.tags.values()):
            collection["assets"] = [
                asset_id for asset_id in collection["assets"] if asset_id != key
            ]
    site.export(remove=True)
    assert site.immich.get_snapshot() == ([], {})


def test_photo_removed_from_local_album_is_removed_in_immich(site):
    site.export()
    site.create_labels({ROME[0]: "Ski", SKI[0]: None})
    site.export(albums="Rome")
    assert site.get_album_photos() == {"Rome": ROME[1:], "Ski": SKI}
    assert site.immich.get_snapshot()[1][f"albumevents/Album/{ROME_TAG}"] == ROME[1:]


def test_album_contains_each_shot_once_whichever_copy_is_uploaded(empty_site):
    site = empty_site
    create_photo(site.root / "Rome/small.jpg", 99)
    site.create_labels(columns={"Rome/small.jpg": {"copy_of": ROME[0]}})
    site.upload(["Rome/small.jpg", *ROME[1:]])
    site.export()
    site.upload(ROME[:1])
    site.export()
    assert site.get_album_photos() == {"Rome": [*ROME[1:], "Rome/small.jpg"]}


@pytest.mark.parametrize(
    ("change", "verbs"),
    [
        ("renamed", ["rename"]),
        ("merged", ["add", "rename", "delete"]),
        ("split", ["create", "rename", "cover", "remove"]),
        ("moved", ["add", "rename", "cover", "rename", "cover", "remove"]),
        ("dissolved", ["delete"]),
    ],
)
def test_incremental_export_matches_fresh_export_with_few_requests(site, change, verbs):
    initial_server_state = copy.deepcopy(site.immich)
    site.export()
    site.create_labels(CHANGES[change])
    planned_steps = site.export(dry_run=True).steps
    assert site.export().steps == planned_steps
    assert sorted(verb for verb, _ in planned_steps if "tag" not in verb) == sorted(verbs)
    assert site.is_settled()
    updated_snapshot, site.server.immich = site.immich.get_snapshot(), initial_server_state
    (site.results / "immich.sqlite").unlink()
    site.export()
    assert updated_snapshot == site.immich.get_snapshot()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_changes_and_partial_exports_converge_to_library(site, seed):
    rng = random.Random(seed)
    albums = {}
    for _ in range(6):
        moved_paths = rng.sample(ROME + SKI, rng.randint(1, 4))
        albums |= dict.fromkeys(moved_paths, rng.choice(["Rome", "Ski", "Third", None]))
        site.create_labels(albums)
        site.export(photos=rng.sample(ROME + SKI, rng.randint(1, 6)))
    site.export()
    expected = {}
    for path in ROME + SKI:
        expected.setdefault(albums.get(path, path.split("/")[0]), []).append(path)
    expected.pop(None, None)
    assert (site.get_album_photos(), len(site.get_albums())) == (expected, len(expected))
    assert site.is_settled()


def test_narrower_selection_removes_nothing_and_wider_one_adds_photos(site):
    site.export(photos=ROME[:1])
    assert site.get_album_photos() == {"Rome": ROME[:1]}
    site.export()
    assert site.get_albums() == AT_FIRST
    for limits in ({"albums": "Ski"}, {"photos": ROME[:1]}, {"years": 2024}):
        assert not site.export(**limits).steps
    site.export(remove=True, albums="Ski")
    assert site.get_albums() == AT_FIRST[:1]


def test_user_edits_in_immich_are_preserved(site):
    site.export()
    immich, rome_album = site.immich, site.immich.find_album("Rome")
    rome_album |= {"albumName": "Ours", "albumThumbnailAssetId": immich.get_asset_id(ROME[1])}
    immich.remove_assets(rome_album["id"], {"ids": [immich.get_asset_id(ROME[0])]})
    immich.add_assets(rome_album["id"], {"ids": [immich.get_asset_id(SKI[0])]})
    immich.delete_album(immich.find_album("Ski")["id"], None)
    next(tag for tag in immich.tags.values() if tag["assets"])["assets"].clear()
    assert site.is_settled()
    assert site.export().notes == [
        f"Did not make again 1 album that you have deleted in Immich ({SKI_TITLE})."
    ]
    create_photo(site.root / "Rome/new.jpg", 50)
    site.upload(["Rome/new.jpg"])
    expected = [("Ours", ROME[1], [*ROME[1:], "Rome/new.jpg", SKI[0]])]
    for albums in CHANGES["renamed"], CHANGES["split"], {"Rome": "Ski"}:
        site.create_labels(albums)
        site.export()
        assert site.get_albums() == expected
    assert site.export(remove=True).notes == [
        "Kept 1 album that you have changed or shared in Immich (Ours)."
    ]
    assert site.immich.get_snapshot() == (expected, {})


def test_photo_removed_in_immich_is_added_again_by_move_but_not_by_merge(site):
    site.export()
    site.immich.remove_assets(
        site.immich.find_album("Ski")["id"], {"ids": [site.immich.get_asset_id(SKI[0])]}
    )
    site.immich.remove_assets(
        site.immich.find_album("Rome")["id"], {"ids": [site.immich.get_asset_id(ROME[0])]}
    )
    site.create_labels({SKI[0]: "Rome"})
    site.export()
    assert site.get_album_photos() == {"Rome": [*ROME[1:], SKI[0]], "Ski": SKI[1:]}
    site.immich.find_album("Ski")["hasSharedLink"] = True
    site.create_labels({"Rome": "Ski"})
    site.export()
    assert site.get_album_photos() == {"Ski": ROME[1:] + SKI[1:]}
    assert site.immich.find_album("Ski")["hasSharedLink"]


def label_with_three_tags(site, scene, event, albums=None):
    labels = {"scene": scene, "scene_confidence": 0.9, "event": event, "event_confidence": 0.9}
    site.create_labels(albums, columns=dict.fromkeys(ROME, labels))


def get_tags(site, path):
    tags = site.immich.get_snapshot()[1]
    return sorted(value.rpartition("/")[2] for value, paths in tags.items() if path in paths)


def test_fake_server_rejects_mixed_search_and_loses_consecutive_tags(site):
    url, headers = f"{site.server.url}/api/search/metadata", {"x-api-key": KEY}
    with requests.Session() as session:
        session.trust_env = False
        body = {"size": 1, "cursor": "2", "withDeleted": True}
        assert session.post(url, json=body, headers=headers).status_code == 400
    for tag in site.immich.upsert_tags(None, {"tags": ["first", "second"]}):
        site.immich.tag_assets(
            None, {"tagIds": [tag["id"]], "assetIds": [site.immich.get_asset_id(ROME[0])]}
        )
    assert get_tags(site, ROME[0]) == ["first"]


@pytest.mark.parametrize("job_delay", [0, 3])
def test_all_tags_survive_the_metadata_extraction(site, job_delay):
    site.immich.job_delay = job_delay
    label_with_three_tags(site, "coast", "zoo")
    assert site.export().notes == []
    assert get_tags(site, ROME[0]) == [ROME_TAG, "coast", "zoo"]
    label_with_three_tags(site, "forest", "hiking")
    assert site.export().notes == []
    assert get_tags(site, ROME[0]) == [ROME_TAG, "forest", "hiking"]
    assert site.is_settled()
    site.export(remove=True)
    assert site.immich.get_snapshot() == ([], {})


def test_tags_lost_in_read_only_library_are_reported_and_sent_again(site):
    site.immich.read_only_ids = list(map(site.immich.get_asset_id, ROME))
    report = site.export()
    assert "3 tags given" in report.summary
    assert "did not keep the tag changes of 3 photos" in report.notes[0]
    assert get_tags(site, ROME[0]) == []
    site.immich.read_only_ids = []
    assert site.export().notes == []
    assert get_tags(site, ROME[0]) == [ROME_TAG]


def test_tags_are_not_confirmed_while_the_job_queue_is_stalled(site, monkeypatch):
    monkeypatch.setattr(tag_sync, "IDLE_TIMEOUT_SECONDS", 0)
    site.immich.job_delay, site.immich.read_only_ids = 10**6, [site.immich.get_asset_id(ROME[0])]
    assert "not yet processed the tags of 6 photos" in site.export().notes[0]
    assert site.is_settled()
    assert get_tags(site, ROME[0]) == []
    site.immich.job_delay, site.immich.read_only_ids = 0, []
    assert site.export().steps == [("tag", f"1 photo: albumevents/Album/{ROME_TAG}")]
    assert get_tags(site, ROME[0]) == [ROME_TAG]


def test_cover_that_immich_replaced_is_not_a_user_edit(site):
    site.export()
    site.immich.assets[site.immich.get_asset_id(ROME[2])]["isTrashed"] = True
    assert site.export(remove=True).notes == []
    assert site.get_albums() == []


def test_export_removes_hidden_photo_from_shared_album_and_untags_it(site):
    site.export()
    cover_id = site.immich.get_asset_id(ROME[0])
    site.immich.find_album("Rome").update(hasSharedLink=True, albumThumbnailAssetId=cover_id)
    site.create_labels(hidden=dict.fromkeys([ROME[0], *SKI], "correction"))
    site.export()
    assert site.get_album_photos() == {"Rome": ROME[1:]}
    assert get_tags(site, ROME[0]) == get_tags(site, SKI[0]) == []
    assert site.is_settled()
    site.create_labels()
    site.export()
    assert site.get_album_photos() == {"Rome": ROME, "Ski": SKI}


def test_export_without_state_creates_no_duplicate_album(site):
    site.export()
    (site.results / "immich.sqlite").unlink()
    assert "another results directory" in site.export().notes[0]
    assert site.get_albums() == AT_FIRST


@pytest.mark.parametrize("status", [None, 502, 429])
def test_export_tolerates_one_lost_response_per_request(site, status):
    failed_requests = set()

    def intercept_request(route, serve):
        response = serve()
        if route in failed_requests:
            return response
        failed_requests.add(route)
        return status, {}, {"Retry-After": "0"}

    site.server.intercept = intercept_request
    site.export()
    assert site.get_albums() == AT_FIRST
    site.export(remove=True)
    assert site.immich.get_snapshot() == ([], {})


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("is_request_applied", [False, True])
def test_export_resumes_after_kill_at_any_write(site, monkeypatch, is_request_applied):
    site.export(albums="Rome")
    site.create_labels({"Rome": "Ski", ROME[2]: "Last hour", ROME[1]: None})
    state, selection = site.results / "immich.sqlite", select(site.results)
    start, saved_state = copy.deepcopy(site.immich), state.read_bytes()
    site.export()
    expected, count, read = (
        site.immich.get_snapshot(),
        len(site.server.list_write_requests()),
        client.ImmichClient._parse_response,
    )
    assert len(set(site.server.list_write_requests())) >= 7

    def kill_at_request(self, *arguments):
        if len(site.server.list_write_requests()) == fatal:
            raise Killed
        return read(self, *arguments)

    def drop_response(route, serve):
        return (
            (200, {}, {})
            if len(site.server.list_write_requests()) == fatal and not is_request_applied
            else serve()
        )

    for fatal in range(1, count + 1):
        site.server.immich = copy.deepcopy(start)
        state.write_bytes(saved_state)
        site.server.requests.clear()
        with monkeypatch.context() as patch:
            patch.setattr(client.ImmichClient, "_parse_response", kill_at_request)
            patch.setattr(site.server, "intercept", drop_response)
            with pytest.raises(Killed):
                export_immich(selection, site.server.url)
        export_immich(selection, site.server.url)
        assert site.immich.get_snapshot() == expected, fatal


@pytest.mark.slow
def test_export_resumes_after_sigkill_during_album_creation(site):
    def intercept_request(route, serve):
        response = serve()
        if route == "POST /albums":
            process.kill()
            process.wait()
            return None, None, None
        return response

    default_intercept, site.server.intercept = site.server.intercept, intercept_request
    command = [
        "-m",
        "albumevents.cli",
        "export",
        "--results",
        site.results,
        "immich",
        site.server.url,
    ]
    process = subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL)
    assert (process.wait(), len(site.get_albums())) == (-9, 1)
    site.server.intercept = default_intercept
    site.export()
    assert site.get_albums() == AT_FIRST


def test_missing_permission_is_reported_and_export_resumes_once_granted(site):
    for permission in ("asset.read", "album.create", "albumAsset.create", "tag.asset"):
        site.server.denied = {permission}
        with pytest.raises(UserError, match=f"lacks the permission `{permission}`"):
            site.export()
    site.server.denied = set()
    site.export()
    assert site.get_albums() == AT_FIRST


def test_api_key_is_sent_to_no_proxy_or_other_server(site, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with FakeImmichServer() as other_server:
        for name in ("http_proxy", "all_proxy", "no_proxy"):
            for name_variant in (name, name.upper()):
                monkeypatch.setenv(name_variant, "" if name == "no_proxy" else other_server.url)
        site.export()
        site.server.intercept = lambda *_: (
            307,
            None,
            {"Location": f"{other_server.url}/api/albums"},
        )
        with pytest.raises(UserError, match=f"redirects to `{other_server.url}`"):
            site.export()
        assert not other_server.requests
    assert not any("Authorization" in headers for headers in site.server.headers)


@pytest.mark.parametrize(
    ("key", "url", "response", "message"),
    [
        ("", "{}", None, "Set IMMICH_API_KEY"),
        (f"{KEY}\nx", "{}", None, "outside printable ASCII"),
        (f"{KEY}x", "{}", None, "rejects the API key"),
        (KEY, f"{{}}?apiKey={KEY}", None, "no password or key in it"),
        (KEY, "no-scheme:2283", None, "http://HOST:2283"),
        (KEY, "{}", (400, {"message": [f"bad {KEY}"]}, {}), "rejected `GET /albums`"),
        (KEY, "{}", (403, {"message": "Missing required permission: all"}, {}), "permission `all`"),
        (KEY, "{}", (200, "<html>", {}), "to `GET /albums` is not Immich's"),
        (KEY, "{}", (503, {}, {}), "responds with status 503"),
        (KEY, "{}", (None, None, None), "does not respond: check"),
    ],
)
def test_error_is_one_line_without_api_key(site, monkeypatch, capsys, key, url, response, message):
    monkeypatch.setenv("IMMICH_API_KEY", key)
    site.server.intercept = lambda route, serve: response or serve()
    assert (
        main(["export", "--results", str(site.results), "immich", url.format(site.server.url)]) == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert KEY not in line
