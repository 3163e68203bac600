"""Result tables of an earlier release are rejected with the advice to run again."""

import pytest
from released_fixture import extract_release, read_files

from albumevents.errors import UserError
from albumevents.exports.selection import select
from albumevents.loaders import load_results
from albumevents.search import search
from albumevents.server.results import find_served_directory

READERS = {
    "search": lambda results: search("Rome", results),
    "export": select,
    "serve": find_served_directory,
    "load_results": lambda results: load_results(results, "photos"),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_tables_of_0_4_are_rejected_and_left_unchanged(tmp_path, read):
    results = extract_release("0.4.0", tmp_path) / "results"
    files = read_files(results)
    with pytest.raises(UserError, match=r"earlier version.* encodes no photo twice"):
        read(results)
    assert read_files(results) == files
