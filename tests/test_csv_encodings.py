"""Text encodings and memory use of CSV files."""

import random
import tracemalloc
from pathlib import Path

import pytest

from albumevents.corrections import sheet as corrections_csv
from albumevents.errors import UserError
from albumevents.library.csv_document import CsvDocument, read_csv_rows

REQUIRED = ("field", "value")


def build_csv(names, encoding, ascii_row_count=0):
    values = ["Ski weekend"] * ascii_row_count + names
    rows = [f"2019/IMG_{index:04}.jpg,album,name,{value}" for index, value in enumerate(values)]
    return "\r\n".join(["path,applies_to,field,value", *rows, ""]).encode(encoding)


def read_values(data):
    return [row["value"] for _, row in CsvDocument(Path("a.csv"), data, REQUIRED).iter_rows()]


@pytest.mark.parametrize("ascii_row_count", [0, 6000])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Свадьба Ани"]),
        ("cp1251", ["Дача"]),
        ("cp1250", ["Ślub Małgosi"]),
        ("cp1250", ["Vánoce u babičky", "Łódź"]),
        ("cp1253", ["Γάμος Μαρίας"]),
        ("gbk", ["小明的生日"]),
        ("gbk", ["婚礼"]),
        ("mac_roman", ["Fête de Noël"]),
        ("mac_roman", ["Cumpleaños de José", "Zürich"]),
        ("cp932", ["結婚式"]),
        *(
            ("cp1252", [name])
            for name in (
                "Zürich",
                "Fête de Noël",
                "España",
                "Città",
                "São Paulo",
                "€5",
                "Großglockner",
            )
        ),
        ("cp1252", ["Mum\N{RIGHT SINGLE QUOTATION MARK}s party"]),
        ("utf-16", ["Łódź"]),
        ("utf-16-le", ["Łódź"]),
        ("utf-8-sig", ["Łódź"]),
    ],
)
def test_csv_document_decodes_short_names(encoding, names, ascii_row_count):
    assert read_values(build_csv(names, encoding, ascii_row_count))[ascii_row_count:] == names


def test_csv_document_decodes_any_valid_utf_8():
    generator = random.Random(0)
    ranges = [(0xC0, 0x17F), (0x391, 0x3A1), (0x410, 0x44F), (0x4E00, 0x9FFF), (0x1F600, 0x1F64F)]
    for _ in range(200):
        first, last = generator.choice(ranges)
        letters = (chr(generator.randint(first, last)) for _ in range(generator.randint(1, 3)))
        names = [generator.choice(["", "Caf"]) + "".join(letters)]
        assert read_values(build_csv(names, "utf-8")) == names


@pytest.mark.parametrize(
    "data",
    [
        build_csv(["Plzeň"], "cp1250"),
        build_csv(["旅游"], "gbk"),
        build_csv(["Zürich"] * 10_001, "utf-8") + "a.jpg,album,name,Köln".encode("cp1252"),
        build_csv(["Zürich"], "utf-16")[:-1],
    ],
    ids=["one letter", "two candidates", "mixed encodings", "truncated"],
)
def test_csv_document_rejects_ambiguous_encoding(data):
    with pytest.raises(UserError, match="save as CSV UTF-8"):
        read_values(data)


@pytest.mark.parametrize("added_name", ["Tromsø", "Gdańsk", "Дача", "Rome"])
@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Città"), ("cp1251", "Свадьба Ани"), ("utf-8", "Rome")]
)
def test_edited_csv_document_round_trips(encoding, name, added_name):
    document = CsvDocument(Path("a.csv"), build_csv([name], encoding), REQUIRED)
    added_row = {"field": "name", "value": added_name}
    assert read_values(document.render_with_edits({}, [added_row])) == [name, added_name]
    assert read_values(document.render_with_edits({2: None}, [added_row])) == [added_name]


def test_read_csv_rows_keeps_one_copy_in_memory(tmp_path):
    data = build_csv(["\N{BIRTHDAY CAKE}", *["x" * 500] * 10_000], "utf-8")
    (path := tmp_path / "a.csv").write_bytes(data)
    read_values(build_csv(["é"], "utf-8"))  # Loads chardet.
    tracemalloc.start()
    try:
        row_count = sum(1 for _ in read_csv_rows(path, REQUIRED))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert row_count == 10_001
    assert peak_bytes < 1.5 * len(data)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_read_csv_rows_rejects_too_many_lines(tmp_path, line_end):
    (path := tmp_path / "a.csv").write_bytes(b"field,value" + line_end * 2_000_001)
    with pytest.raises(UserError, match="limit of 2,000,000 lines"):
        read_csv_rows(path, REQUIRED)


def test_read_corrections_rejects_too_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(corrections_csv, "MAX_CORRECTIONS", 3)
    (path := tmp_path / "a.csv").write_bytes(build_csv([], "utf-8", ascii_row_count=3))
    assert len(corrections_csv.read_corrections(path)) == 3
    path.write_bytes(build_csv([], "utf-8", ascii_row_count=4))
    with pytest.raises(UserError, match="limit of 3 corrections"):
        corrections_csv.read_corrections(path)
