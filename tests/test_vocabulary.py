import pytest

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.recognition.vocabulary import (
    BUILT_IN,
    load_events,
    load_vocabulary,
    select_other_events,
)

EXPECTED = {"Fête": ["a cake"], "no": [], "2024": []}
CLEAN = "Fête: a cake\nno:\n2024:\n"


def load_from_text(tmp_path, content):
    path = tmp_path / "events.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_vocabulary(path)


def test_built_in_vocabularies_have_expected_events():
    vocabularies = {name: load_vocabulary(name) for name in BUILT_IN}
    sizes = {name: len(events) for name, events in vocabularies.items()}
    assert sizes == {"cufed": 23, "everyday": 42, "flickr22": 22, "kodak": 11, "pec": 14}
    assert all(len(texts) >= 2 for events in vocabularies.values() for texts in events.values())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("ê", "e\u0302"),
        "# Mine\n---\nFête:\n  - a  cake \nno: null\n2024: []",
        "Fête: {description: a cake}\nno:\n2024:",
        "- Fête: a cake\n- no\n- 2024",
        "name: Mine\nEvents:\n- Name: Fête\n  Description: a cake\n- name: no\n- 2024",
        '{"events": {"Fête": ["a cake"], "no": null, "2024": ""}}',
    ],
)
def test_equivalent_yaml_forms_load_same_events(tmp_path, content):
    assert load_from_text(tmp_path, content) == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names no event"),
        ("wedding\nbirthday", "line 1: write a line for each event"),
        ("a: x\nb: y\nA: z", "line 3: the event `A` is named twice"),
        ("a: x\nUnknown: y", "line 2: `unknown` is reserved"),
        ("a: x\nb:\n\t- y", "line 3: .*indent with spaces"),
        ("a:\n  - cake: chocolate", "line 2: expected plain text"),
        ("a:\n  descripton: x", "line 2: .*`family` or `aliases`, not `descripton`"),
        ("a:\n  family: [x, y]", "line 2: `family` must be one name"),
        ("events:\na: x", "line 1: indent the events"),
        ("events:\n  - a\nb: x", "`b` is a sibling of `events`"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        ("".join(f"- e{n}\n" for n in range(5001)), "limit of 5000"),
        ("[" * 5000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_invalid_file_raises_error_naming_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load_from_text(tmp_path, content)


def test_surrogate_pair_escape_loads_as_emoji(tmp_path):
    assert load_from_text(tmp_path, r'["do \ud83d\udc70"]') == {"do \N{BRIDE WITH VEIL}": []}


def test_later_source_extends_vocabulary(tmp_path):
    (custom_path := tmp_path / "mine.yaml").write_text(
        "regatta: {family: Sport., aliases: Kieler Woche, description: yachts}\n"
        "Wedding: a chuppah\nskiing: {Family: winter}"
    )
    before, events = load_events("everyday"), load_events(["everyday", custom_path])
    assert list(events) == [*before, "regatta"]
    assert list(events["regatta"].values()) == [["yachts"], "sport", ["Kieler Woche"]]
    assert events["wedding"]["descriptions"] == [*before["wedding"]["descriptions"], "a chuppah"]
    assert (events["wedding"]["family"], events["skiing"]["family"]) == ("celebration", "winter")
    assert all(event["family"] for event in before.values())


@pytest.mark.parametrize(
    "setting_value",
    ["[everyday, my own.yaml]", "['Everyday',\"my own.yaml\"]", ("everyday", "my own.yaml")],
)
def test_events_setting_accepts_list_forms(tmp_path, monkeypatch, setting_value):
    monkeypatch.chdir(tmp_path)
    assert load_settings({"events": setting_value}).events == [
        "everyday",
        str(tmp_path / "my own.yaml"),
    ]


@pytest.mark.parametrize("setting_value", ["[]", [], [["everyday"]], {"wedding": "a bride"}, None])
def test_events_setting_rejects_empty_list(setting_value):
    with pytest.raises(UserError, match="a YAML file, or a list of those"):
        load_settings({"events": setting_value})


def test_select_other_events_is_empty_only_for_another_built_in_list():
    other_events = select_other_events(["Wedding", "regatta"], "everyday")
    assert set(other_events) == set(load_vocabulary("everyday")) - {"wedding"}
    assert not select_other_events(["ThemePark", "UrbanTrip"], "everyday")
