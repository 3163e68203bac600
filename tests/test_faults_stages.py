"""Kills and full disks at each stage of labelling, compared with a run without faults."""

import os
import re
import shutil
from pathlib import Path

import pytest
from faults import LABELS, ROUNDS, Site, get_disk_fill_code, mount_small_drive
from support import count_encoded_photos, get_error_line

pytestmark = pytest.mark.slow

STAGES = {
    "full": (
        *("scan_photos", "extract_features", "group_photos", "recognise_albums"),
        *("propagate_labels", "export_tables", "build_gallery", "sidecars"),
    ),
    "branches": ("fetch_network", "encode_prompts", "score_photos"),
    "quick": ("find_corrections", "sample_features", "link_photos", "infer_labels"),
}
TARGETS = ("sidecars", "gallery")


@pytest.fixture(scope="module")
def create_site(tmp_path_factory, tiny_model):
    """A function that returns a new site, and the outputs of a clean run at the same path."""
    directory, outcomes = tmp_path_factory.mktemp("stages") / "site", {}

    def build_site(quick):
        shutil.rmtree(directory, ignore_errors=True)
        return Site.with_library(directory, tiny_model, quick=quick)

    def make_site(quick=False):
        if quick not in outcomes:
            outcomes[quick] = run_to_completion(build_site(quick))
        return build_site(quick), outcomes[quick]

    return make_site


def run_to_completion(site):
    site.run(*TARGETS)
    assert len(site.read_sidecars()) == 9
    assert site.list_partial_files() == []
    return site.read_files(*LABELS), site.read_sidecars()


@pytest.mark.parametrize("first", ROUNDS)
@pytest.mark.parametrize("path", STAGES)
def test_run_with_a_fault_at_every_stage_matches_a_clean_run(create_site, path, first):
    site, expected_outputs = create_site(quick=path == "quick")
    site.fail_at_each(STAGES[path], *TARGETS, first=first)
    assert run_to_completion(site) == expected_outputs


def test_full_disk_is_reported_and_loses_no_features(create_site):
    site, expected_outputs = create_site()
    corrections = (site.results / "corrections.csv").read_bytes()
    with mount_small_drive(site.results):
        (site.results / "corrections.csv").write_bytes(corrections)
        for stage in ("group_photos", "export_tables"):
            site.schedule_fault(stage, get_disk_fill_code(site.results))
            output = site.run(*TARGETS, succeeds=False)
            assert re.search(f"{site.results}.*: No space left", get_error_line(output))
            assert count_encoded_photos(output) == (9 if stage == "group_photos" else 0)
            (site.results / "filler").unlink()
        assert run_to_completion(site) == expected_outputs
    shutil.rmtree(
        Path(os.environ["ALBUMEVENTS_CACHE"], "mounts")
    )  # Other tests use this directory.
