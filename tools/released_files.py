"""Write tests/released/0.4.0.tar.xz and tests/golden/ with the code of release 0.4.0.

    git worktree add ../albumevents-0.4.0 15075b7
    python tools/released_files.py ../albumevents-0.4.0

The package and the test support modules are imported from that checkout. The backbone has random
weights, the photos are synthetic, and Flickr and Immich are the fake servers of the tests.
That checkout's version of this tool writes tests/released/0.2.0.tar.xz.
"""

import csv
import io
import json
import os
import shutil
import sys
import tarfile
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path

RELEASE_DIRECTORY = Path(sys.argv[1]).resolve()
TEST_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
# Several stored files contain this path, so it must not identify the user who runs the tool.
WORK_DIRECTORY = Path("/tmp/albumevents-0.4.0")
sys.path[:0] = [str(RELEASE_DIRECTORY / "src"), str(RELEASE_DIRECTORY / "tests")]
os.environ |= {"PYTHONPATH": str(RELEASE_DIRECTORY / "src"), "SLURM_CONF": os.devnull}
os.environ["ALBUMEVENTS_CACHE"] = str(WORK_DIRECTORY / "cache")

import fake_flickr
import fake_immich
import numpy as np
import pyarrow.csv
from albumevents.live.library import LiveLibrary
from albumevents.live.writer import write_results
from flickr_support import EVENTS, SMALL
from metadata_support import build_exif, build_xmp_packet
from PIL import Image
from safetensors.numpy import load_file, save_file
from server_support import Client
from support import create_image, read_csv, run_exiftool, run_snakemake, save_image
from synthetic_flickr import TOWN
from tiny_models import save_tiny_model

from albumevents.api import label_photos
from albumevents.cli import main as run_cli

MTIME = 1_700_000_000
COLOURS = ("red", "green", "blue")
LIBRARY = {"photos": "photos", "events": "events.yaml", "store": "store"}
TRAINING = {"latent_sizes": 4, "hidden_sizes": 8, "curve_photos": 2, "curve_albums": "[0]"}
GOLDEN_TRAINING = TRAINING | {"methods": "[model, zero-shot, H-AN]"}
FLICKR = SMALL | {"albums_per_event": 3, "test_albums": 1, "max_photos": 4, "max_users": 60}
# (directory, time of the first photo, photo count). Photos are named IMG_<index><00..>.jpg.
OCCASIONS = [
    ("Rome", "2021-08-10T10", 8),
    ("Lake", "2021-09-04T09", 4),
    ("Lake again", "2021-09-18T09", 4),
    ("Garden", "2021-10-02T15", 4),
    ("Receipts", "2021-10-20T12", 3),
    ("2022/Party", "2022-01-15T19", 4),
    ("2022/Concert", "2022-02-19T20", 4),
    ("Undated", None, 3),
    *(
        ("DCIM/100CANON", f"2023-{month:02}-11T11", 8 if month == 3 else 4)
        for month in range(3, 11)
    ),
    ("DCIM/100CANON", "2023-12-05T08", 1),
]
MANUAL_CORRECTIONS = """path,photo_hash,applies_to,field,value,negate,note
2022/Party,,album,name,Fête d'été,,written by hand
2022/Party/IMG_0501.jpg,,album,event,regatta,,
Garden/IMG_0301.jpg,,photo,scene,kitchen,,
Garden/IMG_0302.jpg,,album,event,red,yes,
DCIM/100CANON/IMG_1401.jpg,,album,album,Harvest,,
Unplugged/IMG_9000.jpg,,photo,event,blue,,not in the library
"""
# Only the corrections state can follow these, since the manual rows have no photo hash.
RENAMED_DIRECTORIES = {
    "2022/Party": "2022/Summer",
    "Garden": "Backyard",
    "Rome": "Italy",
    "DCIM/100CANON": "DCIM/101CANON",
}
ARCHIVED_PATTERNS = (
    *("expected.json", "events.yaml", "backbone", "cache/prompts-*", "photos", "store", "models"),
    *("embeddings", "crawl", "manifest.json", "sidecar-before.xmp", "exports"),
    *("results/*.*", "results/work/*.parquet", "results/work/basis.*", "results/work/scan_cache"),
    "results/work/networks",
)


def run_workflow(*targets, env=None, **config):
    config |= {"backbone": WORK_DIRECTORY / "backbone"}
    run_snakemake(WORK_DIRECTORY, *targets, "--cores", "1", env=env or {}, **config)


def create_backbone():
    path = save_tiny_model(WORK_DIRECTORY / "backbone", "siglip") / "model.safetensors"
    # With one mantissa bit, the weights compress to a fifth of their size.
    weights = {k: (v.view("u4") & 0xFFC00000).view("f4") for k, v in load_file(path).items()}
    # The scale of a trained SigLIP. With the initial one, all probabilities are nearly equal.
    weights["logit_scale"] = np.full_like(weights["logit_scale"], np.log(100))
    save_file(weights, path, {"format": "pt"})
    (WORK_DIRECTORY / "events.yaml").write_text(json.dumps(COLOURS))


def create_photo(path, seed, colour, opacity, capture_time, coordinates=None):
    image = create_image(seed, (32, 24))
    image = Image.blend(image, Image.new("RGB", image.size, colour), opacity)
    tags = {"DateTimeOriginal": f"{capture_time:%Y:%m:%d %H:%M:%S}"} if capture_time else {}
    save_image(image, WORK_DIRECTORY / path, exif=build_exif(coordinates, **tags))


def create_dataset():
    rows = ["album,event,path,split"]
    for album_index in range(24):
        album, event = f"a{album_index:02}", COLOURS[album_index % 3]
        start = datetime(2020, 1 + 4 * (album_index % 3), 1 + album_index, 12)
        for index in range(3):
            path, capture_time = f"dataset/{album}/{index}.jpg", start + timedelta(minutes=index)
            create_photo(
                path, 10_000 + 10 * album_index + index, event, 0.1 + 0.1 * index, capture_time
            )
            rows.append(f"{album},{event},{path},{'train' if album_index < 15 else 'test'}")
    (WORK_DIRECTORY / "albums.csv").write_text("\n".join(rows))


def create_library():
    for occasion_index, (directory, start, photo_count) in enumerate(OCCASIONS):
        for index in range(photo_count):
            seed = 100 * occasion_index + index
            capture_time = start and datetime.fromisoformat(start) + timedelta(minutes=10 * index)
            coordinates = (41.9, 12.5) if directory == "Rome" else None
            path = f"photos/{directory}/IMG_{seed:04}.jpg"
            create_photo(path, seed, COLOURS[occasion_index % 3], 0.25, capture_time, coordinates)
    run_exiftool("-IPTC:Keywords=concert", WORK_DIRECTORY / "photos/2022/Concert/IMG_0600.jpg")
    sidecar = build_xmp_packet("<dc:subject><rdf:Bag><rdf:li>mine</rdf:li></rdf:Bag></dc:subject>")
    for path in ("sidecar-before.xmp", "photos/2022/Concert/IMG_0600.jpg.xmp"):
        (WORK_DIRECTORY / path).write_bytes(sidecar)
    (WORK_DIRECTORY / "photos/Prints").mkdir()
    for path in sorted((WORK_DIRECTORY / "photos/Rome").iterdir())[:3]:
        shutil.copy(path, WORK_DIRECTORY / "photos/Prints")


def train_models():
    dataset = {"dataset": "albums.csv", "results": "training", "store": "store"}
    for method in ("refined", "H-AN"):
        run_workflow("save_model", "embeddings", method=method, **dataset, **TRAINING)
        shutil.copytree(WORK_DIRECTORY / "training/model", WORK_DIRECTORY / "models" / method)
    shutil.copytree(WORK_DIRECTORY / "training/embeddings", WORK_DIRECTORY / "embeddings")
    run_workflow(dataset="embeddings", results="evaluated", **GOLDEN_TRAINING)
    for table in ("albums", "evaluation/methods"):
        golden_path = TEST_DIRECTORY / f"golden/training.{Path(table).name}.csv"
        golden_path.write_text(
            (WORK_DIRECTORY / f"evaluated/{table}.csv").read_text("utf-8"), "utf-8"
        )


def make_corrections():
    """Write the manual rows, then save and undo corrections through the server's HTTP API."""
    (WORK_DIRECTORY / "results").mkdir()
    (WORK_DIRECTORY / "results/corrections.csv").write_text(MANUAL_CORRECTIONS, "utf-8")
    run_workflow(**LIBRARY)
    client = Client(LiveLibrary(WORK_DIRECTORY / "results", write_results))
    correct, undo = client.correct, client.undo

    def find_photo(seed):
        """Return the photo IMG_<seed>.jpg, and a reference to its current album."""
        for group in client.groups().values():
            for row in group["rows"]:
                if row["path"].endswith(f"{seed:04}.jpg") and "Prints" not in row["path"]:
                    photo = {key: row[key] for key in ("path", "photo_hash")}
                    return photo, {"album": group["album"], "photo": photo}
        raise LookupError(seed)

    def get_photo(seed):
        return find_photo(seed)[0]

    def get_album(seed):
        return find_photo(seed)[1]

    # Albums that are directories.
    correct("split", album=get_album(4), photo=get_photo(4), name="Vatican")
    correct("rename", album=get_album(0), name="Roman holiday")
    correct("label", album=get_album(4), field="event", value="blue")
    correct("cover", album=get_album(4), photo=get_photo(6))
    correct("rename", album=client.album("Prints"), name="To print")
    correct("merge", album=get_album(200), into=get_album(100))
    correct("label", album=get_album(100), field="event", value="green")
    correct("move", photos=[get_photo(303)], album=get_album(303), to=get_album(100))
    correct("dissolve", album=get_album(400))
    merge_id = correct("merge", album=get_album(700), into=get_album(600))
    correct("rename", album=get_album(600), name="=Encore")
    undo(merge_id)

    # Albums that are detected in the camera roll.
    correct("rename", album=get_album(800), name="Ski weekend")
    correct("split", album=get_album(805), photo=get_photo(805))
    correct("rename", album=get_album(805), name="Dinner")
    correct("cover", album=get_album(800), photo=get_photo(802))
    correct("label", album=get_album(900), field="event", value="red")
    correct("merge", album=get_album(1000), into=get_album(900))
    correct("move", photos=[get_photo(1100), get_photo(1101)], to="Favourites")
    correct("move", photos=[get_photo(1600)], to=get_album(1100))
    correct("move", photos=[get_photo(1203)], album=get_album(1203), to=None)
    correct("label", photos=[get_photo(1200)], field="scene", value="beach")
    split_id = correct("split", album=get_album(1302), photo=get_photo(1302), name="Undone")
    correct("rename", album=get_album(1300), name="Dinner")
    undo(split_id)
    undo(correct("rename", album=get_album(1500), name="Mistake"))
    run_workflow("all", "sidecars", **LIBRARY, sidecar_min_confidence=0)


def export_albums():
    """Run each kind of export, and return the final state of the fake Immich server."""
    command = ["export", "--results", str(WORK_DIRECTORY / "results")]
    assert run_cli([*command, "folders", str(WORK_DIRECTORY / "exports/folders")]) == 0
    gallery = ["gallery", str(WORK_DIRECTORY / "exports/gallery"), "--album", "Vatican"]
    assert run_cli([*command, *gallery, "--title", "For the family"]) == 0
    os.environ["IMMICH_API_KEY"] = fake_immich.KEY
    with fake_immich.FakeImmichServer() as server:
        for path in sorted((WORK_DIRECTORY / "photos").rglob("*.jpg")):
            if path.parent.name != "Prints":
                server.immich.upload(path, str(path.relative_to(WORK_DIRECTORY / "photos")))
        assert run_cli([*command, "immich", server.url]) == 0
        server.immich.find_album("Vatican")["albumName"] = "Renamed in Immich"
        server.immich.find_album("Ski weekend")["assets"].remove(
            server.immich.get_asset_id("DCIM/100CANON/IMG_0804.jpg")
        )
        assert run_cli([*command, "immich", server.url]) == 0
    state = asdict(server.immich)
    return {key: state[key] for key in ("assets", "albums", "tags", "names")}


def crawl_flickr():
    """Crawl the fake server, and drop one album in the review sheet."""
    (WORK_DIRECTORY / "crawl-events.yaml").write_text(json.dumps(EVENTS))
    config = {"dataset": "flickr22", "events": "crawl-events.yaml", "crawl_dir": "crawl"}
    config |= {"flickr": json.dumps(FLICKR), "results": "curated"}
    with fake_flickr.FakeFlickrServer(TOWN) as server:
        run_workflow("curate", env=server.environment, **config)
        review = WORK_DIRECTORY / "crawl/review.csv"
        dropped_album = read_csv(review)[0]["album"]
        review.write_text(review.read_text().replace(f"{dropped_album},", f"{dropped_album},drop"))
        run_workflow("curate", env=server.environment, **config)
    shutil.copy(WORK_DIRECTORY / "curated/curation/manifest.json", WORK_DIRECTORY)
    return {"settings": FLICKR, "dropped": dropped_album}


def write_golden_labels(name, tables=("albums", "photos"), **settings):
    paths = {key: WORK_DIRECTORY / value for key, value in LIBRARY.items()}
    if "model" in settings:
        del paths["events"]
    labels = label_photos(**paths, backbone=WORK_DIRECTORY / "backbone", threads=1, **settings)
    for table in tables:
        pyarrow.csv.write_csv(getattr(labels, table), buffer := io.BytesIO())
        rows = csv.reader(buffer.getvalue().decode().splitlines())
        with (TEST_DIRECTORY / f"golden/{name}.{table}.csv").open("w", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)  # With minimal quoting.


def write_archive():
    def remove_owner(member):
        # An export manifest records modification times, so those of its files are preserved.
        mtime = member.mtime if member.name.startswith(("photos", "exports")) else MTIME
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=mtime, deep=False)

    # A provenance record lists the machine and its packages, and can be recomputed.
    for path in [
        *WORK_DIRECTORY.glob("models/*/provenance.json"),
        *WORK_DIRECTORY.glob("embeddings/provenance.json"),
    ]:
        path.unlink()
    with tarfile.open(TEST_DIRECTORY / "released/0.4.0.tar.xz", "w:xz") as archive:
        for path in (
            path for pattern in ARCHIVED_PATTERNS for path in sorted(WORK_DIRECTORY.glob(pattern))
        ):
            archive.add(path, path.relative_to(WORK_DIRECTORY), filter=remove_owner)


def main():
    WORK_DIRECTORY.mkdir()
    (TEST_DIRECTORY / "golden").mkdir(exist_ok=True)
    create_backbone()
    create_dataset()
    create_library()
    train_models()
    make_corrections()
    write_golden_labels("uncorrected", results=WORK_DIRECTORY / "uncorrected")
    for method in ("refined", "H-AN"):
        model = WORK_DIRECTORY / "models" / method
        write_golden_labels(method, ["albums"], model=model, results=WORK_DIRECTORY / method)
    # A tar archive does not preserve nanoseconds.
    for path in (WORK_DIRECTORY / "photos").rglob("*.*"):
        os.utime(path, (MTIME, MTIME))
    run_workflow(**LIBRARY, sidecar_min_confidence=0)
    expected = {"immich": export_albums(), "crawl": crawl_flickr()}
    expected |= {"training": GOLDEN_TRAINING, "renamed_directories": RENAMED_DIRECTORIES}
    (WORK_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1))
    write_archive()

    write_golden_labels("corrected", results=WORK_DIRECTORY / "results")
    for old_name, new_name in RENAMED_DIRECTORIES.items():
        (WORK_DIRECTORY / "photos" / old_name).rename(WORK_DIRECTORY / "photos" / new_name)
    write_golden_labels("renamed", results=WORK_DIRECTORY / "results")
    shutil.rmtree(WORK_DIRECTORY)


if __name__ == "__main__":
    main()
