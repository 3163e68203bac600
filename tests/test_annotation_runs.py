"""Photo labels and corrections through the workflow, with a tiny model on synthetic pictures."""

import pytest
from PIL import Image
from support import (
    count_encoded_photos,
    create_image,
    get_error_line,
    make_library,
    parse_job_counts,
    read_csv,
    run_snakemake,
    save_image,
)

from albumevents.api import label_photos
from albumevents.library.datasets.layouts import read_dataset
from albumevents.library.datasets.photo_labels import read_examples
from albumevents.loaders import load_features, load_results
from albumevents.storage.tables import read_table

pytestmark = pytest.mark.slow

COLOURS = {"red": "#f00", "green": "#0f0", "none": "#00f"}


def create_tinted_image(seed, colour):
    return Image.blend(create_image(seed), Image.new("RGB", (96, 64), COLOURS[colour]), 0.85)


def read_photos_by_path(results):
    return {row["path"]: row for row in read_csv(results / "photos.csv")}


def test_workflow_applies_corrections_after_moves_and_exports_training_labels(tmp_path, tiny_model):
    photos, output_directory = (
        make_library(tmp_path / "photos", ["one", "two"]),
        tmp_path / "results",
    )
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    config = {"photos": photos, "events": tmp_path / "events.yaml", "backbone": tiny_model}
    output_directory.mkdir()
    csv_path = output_directory / "corrections.csv"
    csv_path.write_text("path,applies_to,field,value\none/0.jpg,photo,colour,x")
    assert "line 2: `field` is `colour`" in get_error_line(
        run_snakemake(tmp_path, succeeds=False, **config)
    )

    text = "path,applies_to,field,value\none/0.jpg,photo,event,=picnic\ntwo,album,event,Walk\n"
    csv_path.write_text(text + "two/1.jpg,photo,scene,coast\ngone.jpg,photo,event,walk\n")
    assert "1 of the corrections" in run_snakemake(tmp_path, "annotate", **config)
    rows = read_photos_by_path(output_directory)
    assert (rows["one/0.jpg"]["event"], rows["one/0.jpg"]["label_source"]) == ("'=picnic", "user")
    assert (rows["two/1.jpg"]["scene"], rows["two/1.jpg"]["scene_source"]) == ("coast", "user")
    assert {rows[f"two/{n}.jpg"]["event"] for n in range(3)} == {"walk"}
    album = read_csv(output_directory / "albums.csv")[1]
    assert (album["event"], album["confidence"], album["runner_up"]) == ("walk", "1", "party")

    assert read_dataset(output_directory / "corrected/albums.csv").albums["two"].events == ["walk"]
    confirmed = read_examples(output_directory / "corrected/photos.csv", "event")[1]
    assert confirmed[str(photos / "one/0.jpg")] == ["=picnic"]
    assert len(confirmed) == 4

    csv_path.write_text(text)
    assert not parse_job_counts(run_snakemake(tmp_path, "-n", **config)).keys() & {
        "scan_photos",
        "extract_features",
    }
    run_snakemake(tmp_path, "--delete-all-output", **config)
    (photos / "one/0.jpg").rename(photos / "one/moved.jpg")
    (photos / "two").rename(photos / "zwei")
    assert count_encoded_photos(run_snakemake(tmp_path, "annotate", **config)) == 0
    assert csv_path.read_text() == text
    rows = read_photos_by_path(output_directory)
    assert rows["one/moved.jpg"]["event"] == "'=picnic"
    assert (rows["zwei/2.jpg"]["event"], rows["zwei/2.jpg"]["label_source"]) == ("walk", "user")

    from_python = label_photos(**config, results=output_directory).photos.to_pydict()
    assert from_python["label_source"] == [row["label_source"] for row in rows.values()]
    assert from_python["scene"] == [row["scene"] for row in rows.values()]


def test_paper_preset_trains_from_examples_and_writes_tables(tmp_path, tiny_model):
    lines = ["path,photo_event,photo_scene"]
    for seed in range(36):
        colour = list(COLOURS)[seed % 3]
        save_image(
            create_tinted_image(seed, colour), tmp_path / f"photos/album {seed // 9}/{seed}.jpg"
        )
        save_image(
            create_tinted_image(100 + seed, colour), tmp_path / f"examples/{colour}/{seed}.jpg"
        )
        lines.append(f"album {seed // 9}/{seed}.jpg,{colour},{colour.title()}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    config = {
        "photos": "photos",
        "events": "events.yaml",
        "backbone": tiny_model,
        "preset": "paper",
    }
    config |= {"photo_labels": "labels.csv", "scene_examples": "examples", "repeats": 2}
    assert "Accuracy on held-out photos" in run_snakemake(tmp_path, "evaluate", **config)

    directory = tmp_path / "results/evaluation/photos"
    table = {(r["field"], r["method"], r["cues"]): r for r in read_csv(directory / "methods.csv")}
    for field in ("event", "scene"):
        assert {
            cue for method_rows, method, cue in table if (method_rows, method) == (field, "paper")
        } == {*("sift", "colour", "time", "gps", "all")}
        assert {(field, f"linear {alpha}", "all") for alpha in (0.3, 0.5, 0.7)} < table.keys()
        for row in (table[field, "classifier", ""], table[field, "paper", "all"]):
            assert (row["seeds"], row["photos"]) == ("svm", "18")
            assert float(row["accuracy"]) == pytest.approx(1)
    assert [row["class"] for row in read_csv(directory / "classes.csv")] == ["green", "red"] * 2
    counts = [
        (row["with_none"], int(row["photos"])) for row in read_csv(directory / "confusion.csv")
    ]
    assert sum(n for flag, n in counts if flag == "True") == 2 * 36
    assert sum(n for flag, n in counts if flag == "False") == 2 * 24
    assert r"\textbf{100.0} $\pm$ 0.0" in (directory / "methods.tex").read_text()
    held_out_columns = [
        read_table(p)["held_out"] for p in tmp_path.glob("results/work/**/photo_labels.parquet")
    ]
    assert len(held_out_columns) == 2
    assert held_out_columns[0] != held_out_columns[1]
    assert set(load_results(tmp_path / "results", "evaluation/photos/runs")["seed"]) == {0, 1}
    assert len(load_features(tmp_path / "results").loc["album 0"]) == 9

    job_counts = parse_job_counts(
        run_snakemake(tmp_path, "-n", "evaluate", **config, propagation="anchored")
    )
    assert job_counts.keys() == {"evaluate_photos", "evaluate"}
