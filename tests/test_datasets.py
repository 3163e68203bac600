"""Reading labelled data sets in each layout."""

import json
from datetime import datetime

import pytest

from albumevents.errors import UserError
from albumevents.library.datasets.labelled import LabelledAlbum, validate_album_counts
from albumevents.library.datasets.layouts import read_dataset
from albumevents.recognition.vocabulary import describe_events, load_vocabulary
from albumevents.research.training.views import choose_tags

VALID_CSV = """album,event,path,split,owner,taken,latitude,longitude,tags
Fête,party,p/é.jpg,train,ann,2020-02-01 18:30,48.5,-2.25,cake fun
Fête,party,p/b.jpg,train,ann,2020-02-13 09:00,,,
Slopes,ski|trip,p/b.jpg,test,,,,,
"""


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"x")


def read_csv_dataset(tmp_path, content):
    create_files(tmp_path, "p/é.jpg", "p/b.jpg")
    (tmp_path / "s.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_CSV.replace(",", "\t").encode("utf-16"),
        VALID_CSV.encode("cp1252"),
        "sep=;\n" + VALID_CSV.replace(",", ";").replace("48.5", "48,5"),
        "My albums,,\n\n" + VALID_CSV.replace("\nSlopes", "\n,,,\n\nSlopes"),
        VALID_CSV.replace("album,event,path", "Album , EVENT,Path").replace(",", ", "),
        VALID_CSV.replace("party,p/b.jpg,train", "Party,p\\b.jpg,Training"),
        VALID_CSV.replace("2020-02-01", "01/02/2020").replace("2020-02-13", "13/02/2020"),
        VALID_CSV.replace("2020-02-01 18:30", "2/1/20 6:30 PM").replace("2020-02-13", "2/13/20"),
        VALID_CSV.replace("2020-02-01", "1 Feb 2020").replace("2020-02-13", "2020:02:13"),
        VALID_CSV.replace("test,,,,,", "test,NA,NA,NA,NA,NA").replace("é", "e\u0301"),
        VALID_CSV + VALID_CSV,
        VALID_CSV.replace("-2.25", "\N{MINUS SIGN}2.25"),
    ],
    ids=range(14),
)
def test_read_dataset_accepts_csv_variants(tmp_path, content):
    dataset = read_csv_dataset(tmp_path, content)
    assert dataset.albums == {
        "Fête": LabelledAlbum(["party"], "train", "ann", {"cake", "fun"}),
        "Slopes": LabelledAlbum(["ski", "trip"], "test"),
    }
    assert [(member.album, member.file.path, *member[2:]) for member in dataset.members] == [
        ("Fête", "p/é.jpg", datetime(2020, 2, 1, 18, 30), 48.5, -2.25),
        ("Fête", "p/b.jpg", datetime(2020, 2, 13, 9), None, None),
        ("Slopes", "p/b.jpg", None, None, None),
    ]


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("p/b.jpg", "p/c.jpg", "line 3: there is no file `p/c.jpg`; line 4: there is no file"),
        ("party,p/b", "wake,p/b", "line 3: album `Fête` has event `wake` here and `party` above"),
        ("ski|trip", "", "line 4: no event"),
        ("ski|trip", "Unknown", "cannot be an event's name"),
        ("test", "holdout", "line 4: the split `holdout`"),
        ("test", "", "album `Slopes` has no split"),
        ("2020-02-01", "01/02/2020", "line 2: `01/02/2020 18:30` may be day or month first"),
        ("2020-02-01 18:30", "March", "not a complete date"),
        ("48.5", "148.5", "out of range"),
        ("48.5", "", "only one of latitude and longitude"),
        ("cake fun", "cake,fun", "line 2: more cells than columns"),
        ("event", "label", "with the columns album, event, path"),
    ],
)
def test_read_dataset_reports_invalid_rows(tmp_path, old_text, new_text, message):
    with pytest.raises(UserError, match=message):
        read_csv_dataset(tmp_path, VALID_CSV.replace(old_text, new_text))


def test_read_dataset_reads_relevance_csv_and_relabelling_keeps_photos_digest(tmp_path):
    (tmp_path / "relevant.csv").write_text("album,path,relevant\nSlopes,p/b.jpg,1")
    before = read_csv_dataset(tmp_path, VALID_CSV)
    assert before.importance == {("Slopes", "p/b.jpg"): 1}
    (tmp_path / "s.csv").write_text(VALID_CSV.replace("party", "feast"))
    after = read_dataset(tmp_path / "s.csv")
    assert after.compute_photos_digest() == before.compute_photos_digest()
    assert after.compute_labels_digest() != before.compute_labels_digest()


def test_read_dataset_reads_event_directories_with_and_without_splits(tmp_path):
    create_files(tmp_path, "train/ski/a/1.jpg", "train/ski/a/day 2/1.jpg", "test/zoo/a/1.jpg")
    expected = {
        "train/ski/a": LabelledAlbum(["ski"], "train"),
        "test/zoo/a": LabelledAlbum(["zoo"], "test"),
    }
    assert read_dataset(tmp_path).albums == expected
    dataset = read_dataset(tmp_path / "train")
    assert (dataset.albums, len(dataset.members)) == ({"ski/a": LabelledAlbum(["ski"])}, 2)


def test_read_dataset_reads_pec_layout(tmp_path):
    create_files(tmp_path, "img/easter/7/1.jpg", "img/road_trip/8/1.jpg", "img/easter/9/1.jpg")
    (tmp_path / "train.txt").write_text("easter/7\r\n\r\n")
    (tmp_path / "held.txt").write_text("road_trip/8")
    dataset = read_dataset(tmp_path, dataset_images="img", test_list="held.txt")
    assert dataset.albums == {
        "easter/7": LabelledAlbum(["easter"], "train"),
        "road_trip/8": LabelledAlbum(["road_trip"], "test"),
    }
    assert [path for path, _ in dataset.skipped] == ["easter/9/1.jpg"]
    (tmp_path / "held.txt").write_text("skiing/1")
    with pytest.raises(UserError, match="`skiing/1` has no photos"):
        read_dataset(tmp_path, dataset_images="img", test_list="held.txt")


def test_read_dataset_reads_cufed_layout(tmp_path):
    create_files(tmp_path, "images/0_12@N00/5.jpg", "images/1_12@N00/6.jpg")
    labels = {"0_12@N00": ["Wedding", "ReligiousActivity"], "1_12@N00": ["Zoo"]}
    (tmp_path / "event_type.json").write_text(json.dumps(labels))
    (tmp_path / "image_importance.json").write_text('{"0_12@N00": [["url", "0_12@N00/5", -1.5]]}')
    dataset = read_dataset(tmp_path)
    assert dataset.albums == {
        name: LabelledAlbum(events, owner="12@N00") for name, events in labels.items()
    }
    assert dataset.importance == {("0_12@N00", "0_12@N00/5.jpg"): -1.5}


def test_describe_events_reuses_vocabulary_descriptions(tmp_path):
    flickr = load_vocabulary("flickr22")
    assert describe_events(["Skate", "zoo"], "everyday") == {
        "Skate": flickr["skate"],
        "zoo": flickr["zoo"],
    }
    (tmp_path / "mine.yaml").write_text("zoo: lions")
    assert describe_events(["skate", "zoo"], str(tmp_path / "mine.yaml")) == {
        "skate": [],
        "zoo": ["lions"],
    }


@pytest.mark.parametrize("vocabulary", ["flickr22", "everyday", "cufed", "pec"])
def test_choose_tags_returns_272_tags_without_event_names(vocabulary):
    albums = [["wedding2012", "nikon", "rare"], ["wedding2012", "nikon"]]
    tags = choose_tags(albums, list(load_vocabulary(vocabulary)))
    assert len(set(tags)) == 272
    assert tags[0] == "nikon"
    assert not {"wedding2012", "rare"} & set(tags)


def test_choose_tags_excludes_crawl_search_terms():
    tags = choose_tags([["xmas2009", "ski", "skirt"]] * 2, ["Christmas", "skiing"])
    assert {"xmas2009", "ski", "skirt"}.intersection(tags) == {"skirt"}


def test_read_dataset_unifies_event_spellings_and_rejects_missing_values(tmp_path):
    rows = "album,event,path\na,road trip,p/b.jpg\nb,Road_Trip,p/b.jpg\nc,RoadTrip,p/b.jpg\n"
    assert read_csv_dataset(tmp_path, rows).events == ["road trip"]
    with pytest.raises(UserError, match="line 5: `#N/A` cannot be an event's name"):
        read_csv_dataset(tmp_path, rows + "d,#N/A,p/b.jpg")
    with pytest.raises(UserError, match="`exclude` does not apply to a CSV file"):
        read_dataset(tmp_path / "s.csv", exclude=["*.png"])


def test_read_dataset_reports_unknown_split_directory(tmp_path):
    create_files(tmp_path / "a", "train/zoo/1/x.jpg", "eval/zoo/2/x.jpg")
    with pytest.raises(UserError, match="`eval` is not train, validation or test"):
        read_dataset(tmp_path / "a")
    create_files(tmp_path / "b", "training/1/x.jpg", "zoo/2/x.jpg")
    assert read_dataset(tmp_path / "b").events == ["training", "zoo"]


def test_validate_album_counts_requires_training_album_per_event():
    splits = {"a": ["train", "train", "test"], "b": ["validation", "validation", "test"]}
    albums = {
        f"{event}{index}": LabelledAlbum([event], split)
        for event in splits
        for index, split in enumerate(splits[event])
    }
    with pytest.raises(UserError, match="No album of b has the split `train`"):
        validate_album_counts(albums)
