"""Search, from the text encoder to the command line."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from galleries import create_album_row, create_gallery_library, create_photo_row
from support import make_library, run_snakemake
from tiny_models import save_tiny_model

from albumevents.cli import main
from albumevents.errors import UserError
from albumevents.features.fetch import fetch_backbone
from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.features.text_encoder import get_text_encoder
from albumevents.search import search
from albumevents.storage.tables import read_table, write_table

QUERY = "Kids blowing out candles"
TEXTS = ["kids blowing out candles", "生日蛋糕 🎂 <eos>", " Zoë's  day. ", "very long " * 80]
# Each photo's album, and its cosine to the query.
SYNTHETIC_PHOTOS = {
    **{f"lucky/{n}.jpg": ("lucky", cosine) for n, cosine in enumerate([0.0, 0.9, 0.1, 0.2])},
    **{f"steady/{n}.jpg": ("steady", cosine) for n, cosine in enumerate([0.5, 0.7, -0.4, 0.6])},
    "one\x1b[2J/0.jpg": ("one\x1b[2J", 0.3),
    "stray.jpg": (None, 0.8),
}


def encode_with_torch(backbone, texts):
    from albumevents.features.towers import TextTower

    return TextTower(backbone, 1).encode(texts)


@pytest.mark.slow
@pytest.mark.parametrize("backbone_fixture", ["tiny_backbone", "real_backbone"])
def test_numpy_text_encoder_matches_transformers(request, backbone_fixture):
    backbone = request.getfixturevalue(backbone_fixture)
    assert (
        np.abs(get_text_encoder(backbone).encode(TEXTS) - encode_with_torch(backbone, TEXTS)).max()
        < 1e-5
    )


def test_clip_text_encoder_matches_transformers(tmp_path):
    backbone = fetch_backbone(str(save_tiny_model(tmp_path, "clip")))
    assert np.allclose(get_text_encoder(backbone).encode(TEXTS), encode_with_torch(backbone, TEXTS))


@pytest.fixture(scope="module")
def synthetic_vectors(tiny_backbone):
    (query,) = encode_with_torch(tiny_backbone, ["a photo of kids blowing out candles."])
    orthogonal = np.roll(query, 1) - (np.roll(query, 1) @ query) * query
    orthogonal /= np.linalg.norm(orthogonal)
    cosines = [cosine for _, cosine in SYNTHETIC_PHOTOS.values()]
    return np.array(
        [c * query + (1 - c * c) ** 0.5 * orthogonal for c in [*cosines, 1]], np.float16
    )


@pytest.fixture
def results(tmp_path, tiny_backbone, synthetic_vectors):
    """A results directory whose store also has a perfect match from another library."""
    directory, keys = tmp_path / "results", [*SYNTHETIC_PHOTOS, "another library's"]
    photos = [
        create_photo_row(path, name, photo_hash=path)
        for path, (name, _) in SYNTHETIC_PHOTOS.items()
    ]
    names = ["steady", "one\x1b[2J", "lucky"]
    library = create_gallery_library(
        directory, photos, [create_album_row(name, "Party", "party", 1, None) for name in names]
    )
    write_table(library.photos, directory / "photos.parquet", revision=tiny_backbone.revision)
    write_table(library.albums, directory / "work/albums.parquet")
    tiny_backbone.save(directory / "work/networks/backbone.receipt.json")
    store = FeatureStore(directory / "features", tiny_backbone.image_space)
    for part in (slice(6, None), slice(0, 7)):
        with store.create_writer("test") as writer:
            writer.add(create_store_table(keys[part], matrix_to_arrow(synthetic_vectors[part])))
    return directory


def test_search_ranks_photos_by_cosine_and_albums_by_top_three(results):
    albums, photos = search(QUERY, results, top=3)
    assert [(match.path, match.album, round(match.score, 2)) for match in photos] == [
        ("lucky/1.jpg", "lucky", 0.9),
        ("stray.jpg", None, 0.8),
        ("steady/1.jpg", "steady", 0.7),
    ]
    assert [(match.album, match.best_photo, round(match.score, 2)) for match in albums] == [
        ("steady", "steady/1.jpg", 0.6),
        ("lucky", "lucky/1.jpg", 0.4),
        ("one\x1b[2J", "one\x1b[2J/0.jpg", 0.3),
    ]
    assert len(search(QUERY, results, top=99).photos) == len(SYNTHETIC_PHOTOS)


def test_search_works_after_results_directory_is_moved(results):
    expected = search(QUERY, results)
    assert search(QUERY, results.rename(results.with_name("moved"))) == expected


def test_search_command_prints_text_or_json(results, capsys, monkeypatch):
    monkeypatch.chdir(results.parent)
    assert main(["search", *QUERY.split(), "--top", "3"]) == 0
    assert capsys.readouterr().out.splitlines()[:6] == [
        "Albums",
        "  0.600  steady  (Party)",
        "  0.400  lucky  (Party)",
        "  0.300  one [2J  (Party)",
        "",
        "Photos",
    ]
    assert main(["search", QUERY, "--json", "--top", "1"]) == 0
    (top_result,) = json.loads(capsys.readouterr().out)["photos"]
    assert top_result == {
        "path": "lucky/1.jpg",
        "album": "lucky",
        "score": pytest.approx(0.9, abs=1e-3),
    }


def invalidate_backbone_manifest(results):
    manifest_path = results / "work/networks/backbone.receipt.json"
    manifest_path.write_text(
        manifest_path.read_text().replace("model.safetensors", "gone.safetensors")
    )


@pytest.mark.parametrize(
    ("damage_results", "message"),
    [
        (shutil.rmtree, "has no photos.parquet: label a library first"),
        (lambda directory: shutil.rmtree(directory / "work"), "has no work/albums.parquet"),
        (lambda directory: shutil.rmtree(directory / "features"), "are no longer in"),
        (
            lambda directory: min(directory.glob("features/*/*.parquet")).unlink(),
            "the features of 3 photos",
        ),
        (lambda directory: (directory / "photos.parquet").write_text("x"), "Cannot read"),
        (invalidate_backbone_manifest, "has been moved or changed"),
    ],
)
def test_search_command_reports_damaged_results_in_one_line(
    results, capsys, damage_results, message
):
    damage_results(results)
    assert main(["search", QUERY, "--results", str(results)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert message in line


@pytest.mark.parametrize(("query", "top"), [(" \n", 10), (QUERY, 0)])
def test_search_rejects_blank_query_and_zero_top(results, query, top):
    with pytest.raises(UserError):
        search(query, results, top=top)


@pytest.mark.parametrize(("arguments", "code"), [(["--version"], 0), ([], 2), (["search"], 2)])
def test_cli_exits_with_0_for_version_and_2_for_missing_arguments(arguments, code):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == code


def run_cli_and_list_imports(*arguments, **options):
    command = [sys.executable, "-X", "importtime", "-m", "albumevents.cli", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}, process.stdout


def test_cli_help_imports_no_slow_dependency():
    imported, output = run_cli_and_list_imports("--help")
    assert "search" in output
    assert "albumevents.errors" in imported
    assert not imported & {"numpy", "pyarrow", "pydantic"}


@pytest.mark.slow
def test_search_with_shared_store_imports_no_torch_and_writes_no_file(tmp_path, tiny_model):
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    config = {"events": "events.yaml", "backbone": tiny_model, "store": "shared"}
    run_snakemake(tmp_path, "annotate", photos=make_library(tmp_path / "photos"), **config)
    (home_directory := tmp_path / "home").mkdir()
    env = {
        **os.environ,
        "HOME": str(home_directory),
        "ALBUMEVENTS_CACHE": str(home_directory),
        "TMPDIR": str(home_directory),
    }
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    imported, output = run_cli_and_list_imports("search", QUERY, "--json", cwd=tmp_path, env=env)
    assert len(json.loads(output)["photos"]) == 6
    assert not imported & {"torch", "transformers", "snakemake", "huggingface_hub"}
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_search_omits_duplicates_and_trashed_photos(results, tiny_backbone):
    photos = read_table(results / "photos.parquet")
    top_result = next(row for row in photos.to_pylist() if row["path"] == "lucky/1.jpg")
    extra_rows = [
        top_result
        | {"path": "lucky/0.heic", "photo_hash": "never encoded", "copy_of": top_result["path"]},
        top_result | {"path": "steady/same bytes.jpg", "album": "steady"},
        top_result | {"path": "bin.jpg", "photo_hash": "another library's", "junk": "trashed"},
    ]
    extra_rows = pa.Table.from_pylist(extra_rows, photos.schema)
    write_table(
        pa.concat_tables([photos, extra_rows]),
        results / "photos.parquet",
        revision=tiny_backbone.revision,
    )
    matches = search(QUERY, results, top=2).photos
    assert [match.path for match in matches] == ["lucky/1.jpg", "stray.jpg"]
