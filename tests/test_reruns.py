"""For each kind of change, exactly which stages run again.

Each expectation is built from what the stages need. A row of a labelling scenario compares
fingerprints in this process. Any other row is a Snakemake dry run in a finished results directory.
"""

import io
import os
import re
import shutil
from contextlib import chdir, contextmanager
from functools import cache, partial
from pathlib import Path

import pytest
import yaml
from simulation import simulate_workflow
from support import ROOT, create_image, parse_job_counts, save_image

from albumevents.config import load_settings
from albumevents.pipeline import fingerprint
from albumevents.pipeline.fingerprint import PACKAGE, compute_fingerprint
from albumevents.pipeline.planning import build_run_context
from albumevents.pipeline.runner import digest_stage_code, get_enabled_stages, get_parameters
from albumevents.pipeline.stages import STAGES

# Each set is a stage and its downstream stages. Stages absent from a scenario are ignored.
NOTHING = set()
GALLERY = {"build_gallery"}
TABLES = {"export_tables"} | GALLERY
PHOTO_LABELS = {"propagate_labels", "evaluate_photos", "infer_labels"} | TABLES
ALBUM_EVENTS = {"recognise_albums"} | PHOTO_LABELS
SCORES = {"score_photos"} | PHOTO_LABELS
LINKS = {"link_photos"} | PHOTO_LABELS
SEED_SVMS = {"train_seed_svms"} | SCORES
TRUTH = {"match_photo_labels"} | SEED_SVMS
ALBUMS = {"group_photos"} | ALBUM_EVENTS | SCORES | LINKS
CORRECTIONS = {"find_corrections"} | ALBUMS
PROMPTS = {"encode_prompts"} | ALBUM_EVENTS | SCORES

EVALUATION = {"write_evaluation"}
MODEL = {"save_model"} | ALBUM_EVENTS | SCORES
CURVE = {"trace_learning_curve"} | EVALUATION
REFINED = {"train_refined"} | MODEL | EVALUATION
ZERO_SHOT = {"predict_zero_shot"} | EVALUATION
FUSED_BASELINES = {"fuse_baselines"} | EVALUATION
SVMS = {"train_svm_baselines"} | FUSED_BASELINES
NETWORK_BASELINES = {"train_network_baselines"} | FUSED_BASELINES
FUSION = {"search_fusion", "predict_hierarchy"} | EVALUATION
CLUSTERS = {"cluster_events", "train_fine", "train_fine_time"} | FUSION
CONFUSION = {"coarse_confusion"} | CLUSTERS
COARSE = {"train_coarse"} | CONFUSION | NETWORK_BASELINES
LABEL_VECTORS = {"embed_labels"} | COARSE
VIEWS = {"fit_view"} | COARSE | SVMS
TIMES = {"time_vectors", "train_fine_time"} | FUSION | SVMS
TRAINING = VIEWS | TIMES | REFINED | CURVE | ZERO_SHOT
SPLITS = {"split_albums"} | TRAINING
TEST_LABELS = {"read_labels"} | EVALUATION
ALBUM_LABELS = {"read_training_labels"} | TEST_LABELS | SPLITS | LABEL_VECTORS

FEATURES = {"extract_features"} | ALBUMS | TRAINING
NETWORK = {"fetch_network"} | FEATURES | PROMPTS | LABEL_VECTORS
CATALOG = {"scan_photos"} | CORRECTIONS | FEATURES | SPLITS
DATA_SET = CATALOG | ALBUM_LABELS
EVENT_TEXTS = PROMPTS | LABEL_VECTORS | REFINED | CURVE | ZERO_SHOT
CUSTOM_NETWORK = {"fetch_network", "extract_more_features", "fit_view"}
ABLATION = {"score_run", "compare_ablations"}
CURATED = {"balance_albums"} | DATA_SET
CRAWL = {"crawl_flickr", "flag_albums"} | CURATED

# The settings of each finished results directory. Their files are in `workspace`.
SCENARIOS = {
    "labelling": {"photos": "photos", "events": "events.yaml", "backbone": "backbone"},
    "quick": {"photos": "photos", "quick": True},
    "by model": {"photos": "photos", "model": "model"},
    "taught": {"photos": "photos", "photo_labels": "truth.csv", "seeds": "svm"},
    "training": {"dataset": "albums.csv"},
    "H-AN": {"dataset": "albums.csv", "method": "H-AN"},
    "PEC": {"dataset": "pec"},
    "crawl": {"dataset": "flickr22"},
}
LABELLING_SCENARIOS = ("labelling", "quick", "by model", "taught")
ONLY_FOR_TRAINING = {
    "image_feature": (
        "timm/vgg16.tv_in1k",
        CUSTOM_NETWORK | {"train_fine"} | FUSION | NETWORK_BASELINES | SVMS,
    ),
    "scene_feature": ("timm/vgg16.tv_in1k", CUSTOM_NETWORK | VIEWS),
    "label_vectors": ("glove-twitter-25", LABEL_VECTORS),
    "time_feature": ("paper", TIMES),
    "confusion": ("counts", CONFUSION | SVMS),
    "method": ("H-AN", MODEL | EVALUATION),
    "methods": ("model", EVALUATION),
    "run_name": ("mine", EVALUATION),
    "seed": (1, SPLITS),
    "repeats": (2, SPLITS - MODEL),
    "test_share": (0.3, SPLITS),
    "validation_share": (0.3, SPLITS),
    "latent_sizes": (8, COARSE),
    "hidden_sizes": (8, COARSE),
    "photos_per_album": (8, COARSE),
    "label_loss_weight": (0.5, COARSE),
    "epochs": (1, COARSE),
    "damping": (0.7, CLUSTERS | SVMS),
    "fusion_step": (0.1, FUSION | FUSED_BASELINES),
    "curve_photos": (2, NETWORK_BASELINES),
    "curve_albums": (3, CURVE),
}
CRAWL_RULES = {
    "users": ["someone"],
    "max_users": 9,
    "licences": "all",
    "albums_per_event": 50,
    "test_albums": 9,
    "spare_albums": 9,
    "albums_per_owner": 9,
    "albums_per_owner_and_event": 1,
    "min_photos": 9,
    "max_photos": 99,
    "keywords": {"wedding": ["bride"]},
    "max_days": {"wedding": 9},
}
KEYS_THAT_ADD_STAGES = {"limit", "quick", "photo_labels", "event_examples", "scene_examples"}
KEYS_THAT_ADD_STAGES |= {"cues", "preset", "image_feature", "scene_feature", "ablations"}
CRAWL_PACE = {"calls_per_hour": 99, "downloads_per_hour": 99, "timeout": 9}
SETTINGS = [
    *((scenario, {}, NOTHING) for scenario in SCENARIOS),
    ("labelling", {"photos": "pec/images"}, CATALOG),
    ("labelling", {"exclude": "walk1"}, CATALOG),
    ("labelling", {"model": "model"}, {"fetch_network"} | NETWORK),
    ("labelling", {"events": "pec"}, PROMPTS),
    ("labelling", {"scenes": "events.yaml"}, PROMPTS),
    ("labelling", {"group_by": "time"}, ALBUMS),
    ("labelling", {"min_album_photos": 2}, ALBUMS),
    ("labelling", {"limit": 1}, {"choose_newest"} | FEATURES),
    ("labelling", {"quick": True}, {"sample_features", "infer_labels"} | ALBUMS),
    ("labelling", {"min_evidence": 0.5}, ALBUM_EVENTS),
    ("labelling", {"results": "elsewhere"}, CATALOG | NETWORK),
    ("labelling", {"store": "store"}, FEATURES),
    ("labelling", {"backbone": "pec"}, NETWORK),
    ("labelling", {"backbone_revision": "v2"}, NETWORK),
    ("labelling", {"shards": 2}, NOTHING),
    ("labelling", {"propagation": "paper"}, PHOTO_LABELS),
    ("labelling", {"neighbours": 3}, LINKS),
    ("labelling", {"cues": "embedding"}, LINKS),
    ("labelling", {"cues": "embedding,colour"}, {"extract_more_features"} | LINKS),
    ("labelling", {"corrections": "corrections.csv"}, CORRECTIONS),
    ("labelling", {"event_examples": "examples"}, {"train_seed_svms"} | SCORES),
    ("labelling", {"scene_examples": "examples"}, {"train_seed_svms"} | SCORES),
    ("labelling", {"photo_labels": "truth.csv"}, {"match_photo_labels"} | ALBUM_EVENTS),
    ("labelling", {"device": "cpu", "batch_size": 3}, NOTHING),
    ("labelling", {"sidecar_action": "preview", "sidecar_min_confidence": 0.9}, NOTHING),
    ("labelling", {key: value for key, (value, _) in ONLY_FOR_TRAINING.items()}, NOTHING),
    ("labelling", {"seeds": "svm", "crawl_dir": "crawl", "flickr": CRAWL_RULES}, NOTHING),
    ("quick", {"device": "cpu", "batch_size": 3}, NOTHING),
    ("quick", {"cues": "embedding"}, LINKS),
    ("quick", {"events": "pec"}, {"sample_features"} | PROMPTS | ALBUMS),
    ("by model", {"preset": "paper"}, {"extract_more_features"} | LINKS),
    ("taught", {"seeds": "text"}, SCORES),
    ("taught", {"device": "cpu"}, NOTHING),
    ("taught", {"seed": 1}, TRUTH),
    ("taught", {"run_name": "mine"}, NOTHING),
    *(("training", {key: value}, stages) for key, (value, stages) in ONLY_FOR_TRAINING.items()),
    (
        "training",
        {"ablations": {"a": {"damping": 0.7}}},
        ABLATION | CLUSTERS - EVALUATION | SVMS - EVALUATION,
    ),
    ("training", {"dataset": "pec"}, DATA_SET),
    ("training", {"events": "events.yaml"}, EVENT_TEXTS),
    ("training", {"scenes": "events.yaml"}, PROMPTS),
    ("training", {"backbone_revision": "v2"}, NETWORK),
    ("training", {"min_evidence": 0.5}, ALBUM_EVENTS),
    ("training", {"cues": "embedding"}, LINKS),
    ("training", {"cues": "colour,sift", "shards": 4}, {"extract_more_features"} | LINKS),
    ("training", {"device": "cpu"}, COARSE),
    ("training", {"batch_size": 3, "group_by": "time", "shards": 3}, NOTHING),
    ("H-AN", {"fusion_step": 0.1}, FUSION | FUSED_BASELINES | MODEL),
    ("H-AN", {"curve_photos": 2}, NETWORK_BASELINES),
    ("PEC", {"dataset_images": "same"}, DATA_SET),
    ("PEC", {"train_list": "other_train.txt"}, DATA_SET),
    ("PEC", {"test_list": "other_test.txt"}, DATA_SET),
    *(("crawl", {"flickr": {k: v}}, {"reach_flickr"} | CRAWL) for k, v in CRAWL_RULES.items()),
    ("crawl", {"crawl_dir": "crawl"}, {"reach_flickr"} | CRAWL),
    ("crawl", {"flickr": CRAWL_PACE, "batch_size": 3}, NOTHING),
    ("crawl", {"seed": 1}, CURATED),
    (
        "crawl",
        {"flickr": {"manifest": "manifest.json"}},
        {"reach_flickr", "rebuild_from_manifest"} | CRAWL - {"crawl_flickr"} | EVENT_TEXTS,
    ),
]
# The rules with wildcards or outside the stage table, and one row of each other kind.
SNAKEMAKE_SETTINGS = [
    *((scenario, {}, NOTHING) for scenario in LABELLING_SCENARIOS),
    ("labelling", {"exclude": "walk1"}, CATALOG),
    ("labelling", {"backbone_revision": "v2"}, NETWORK),
    ("labelling", {"quick": True}, {"sample_features", "infer_labels"} | ALBUMS),
    ("labelling", {"shards": 2, "device": "cpu", "batch_size": 3}, NOTHING),
    ("labelling", {"cues": "embedding,colour"}, {"extract_more_features"} | LINKS),
    ("taught", {"seed": 1}, TRUTH),
    ("taught", {"run_name": "mine"}, {"evaluate_photos"}),
]

ALBUM_ROWS = [f"{e}{n},{e},photos/{e}{n}/0.jpg,train\n" for e in ("party", "walk") for n in "123"]
SHEET = "album,event,path,split\n" + "".join(ALBUM_ROWS) + "t,walk,photos/t/0.jpg,test\n"
TRUTH_SHEET = "path,photo_event\nparty1/0.jpg,party\nwalk1/0.jpg,walk\n"
CORRECTION = "path,field,value\nparty1/0.jpg,event,walk\n"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:{}/></rdf:RDF></x:xmpmeta>"""
# Each path maps to its new text, to the path of a replacement image, or to None to delete it.
FILES = [
    ("labelling", {"photos/t/new.jpg": Path("spare.jpg")}, CATALOG),
    ("labelling", {"photos/t/0.jpg": Path("spare.jpg")}, CATALOG),
    ("labelling", {"photos/t/0.jpg": None}, CATALOG),
    ("labelling", {"photos/t/0.jpg": None, "photos/t/1.jpg": Path("pictures/t.jpg")}, CATALOG),
    ("labelling", {"photos/t/0.xmp": XMP.format('DateTimeOriginal="2020-02-02T10:00"')}, CATALOG),
    ("labelling", {"photos/t/0.xmp": XMP.format('UserComment="tagged"')}, NOTHING),
    ("labelling", {"photos/t/notes.txt": "hello"}, NOTHING),
    ("labelling", {"labelling/corrections.csv": CORRECTION}, CORRECTIONS),
    ("labelling", {"events.yaml": "party: cake\nwalk: a path"}, PROMPTS),
    ("labelling", {"events.yaml": "# Mine.\nparty: balloons\nwalk: a path"}, NOTHING),
    ("labelling", {"backbone/config.json": "changed"}, NETWORK),
    ("labelling", {"labelling/albums.csv": None}, TABLES),
    ("by model", {"model/weights.safetensors": "retrained"}, ALBUM_EVENTS | SCORES),
    ("taught", {"truth.csv": TRUTH_SHEET.replace(",walk", ",party")}, TRUTH),
    ("training", {"photos/t/0.jpg": Path("spare.jpg")}, CATALOG),
    ("training", {"albums.csv": SHEET.replace("party3,party", "party3,walk")}, ALBUM_LABELS),
    ("training", {"albums.csv": SHEET.replace("3/0.jpg,train", "3/0.jpg,test")}, ALBUM_LABELS),
    ("training", {"albums.csv": SHEET.replace("t,walk", "t,party")}, TEST_LABELS),
    ("H-AN", {"albums.csv": SHEET.replace("t,walk", "t,walk|party")}, TEST_LABELS),
    ("training", {"albums.csv": SHEET.replace(ALBUM_ROWS[0], "")}, DATA_SET),
    ("training", {"albums.csv": SHEET.replace(",", ";")}, NOTHING),
    ("training", {"training/corrections.csv": CORRECTION}, CORRECTIONS),
    ("crawl", {"crawl/flickr/review.csv": "album,decision\n123,drop\n"}, CRAWL),
]
# The files of the package. A module gains a statement, and a YAML file an entry.
CODE = [
    ("labelling", "library/catalog/clocks.py", CATALOG),
    ("labelling", "features/fetch.py", NETWORK),
    ("labelling", "features/siglip_graph.py", FEATURES),
    ("labelling", "corrections/locate.py", CORRECTIONS),
    ("labelling", "grouping/occasions.py", ALBUMS),
    ("labelling", "recognition/encoding_order.py", NOTHING),
    ("labelling", "recognition/models/model.py", ALBUM_EVENTS | SCORES),
    ("labelling", "recognition/word_evidence.yaml", ALBUM_EVENTS),
    ("labelling", "recognition/word_evidence.terms.yaml", ALBUM_EVENTS),
    ("labelling", "photo_labels/propagation.py", PHOTO_LABELS),
    ("labelling", "outputs/summary.py", TABLES),
    ("labelling", "outputs/gallery/groups.py", GALLERY),
    ("labelling", "outputs/gallery/page/index.html", GALLERY),
    ("labelling", "outputs/gallery/page/main.js", GALLERY),
    ("labelling", "outputs/gallery/page/gallery.css", GALLERY),
    ("labelling", "photo_labels/scenes.yaml", PROMPTS),
    ("labelling", "photo_labels/no_scene.yaml", PROMPTS),
    ("labelling", "features/phrases.yaml", PROMPTS | ALBUMS),
    ("labelling", "recognition/vocabularies/everyday.yaml", NOTHING),
    ("labelling", "research/training/lexicon.yaml", NOTHING),
    ("labelling", "workflow/job.py", NOTHING),
    ("labelling", "errors.py", NOTHING),
    ("labelling", "storage/shards.py", NOTHING),
    ("labelling", "workflow/failures.py", NOTHING),
    ("labelling", "cli.py", NOTHING),
    ("taught", "recognition/vocabularies/everyday.yaml", PROMPTS),
    ("training", "research/training/lexicon.yaml", VIEWS),
    ("training", "research/training/package.py", MODEL),
    ("training", "research/training/clusters.py", CONFUSION | SVMS),
    ("training", "research/evaluation/figures.py", EVALUATION),
    ("training", "photo_labels/texts.py", EVENT_TEXTS),
    ("training", "photo_labels/scenes.yaml", PROMPTS),
    ("crawl", "research/flickr/built_in_topics.yaml", {"reach_flickr"} | CRAWL),
]
YAML_EDITS = {
    "no_scene.yaml": ("\nblank:", "\nblank:\n  - a new phrase"),
    "built_in_topics.yaml": ("[wedding]", "[wedding, bride]"),
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("reruns")
    albums = [row.split(",")[0] for row in SHEET.splitlines()[1:]]
    for index, album in enumerate(albums):
        original = save_image(create_image(index), workspace / f"pictures/{album}.jpg")
        event = "party" if album.startswith("party") else "walk"
        for link in (
            f"photos/{album}/0",
            f"examples/{event}/{album}",
            f"pec/images/{event}/{album}/0",
        ):
            (workspace / link).parent.mkdir(parents=True, exist_ok=True)
            (workspace / f"{link}.jpg").symlink_to(original)
    save_image(create_image(99), workspace / "spare.jpg")
    (workspace / "pec/same").symlink_to("images")
    train = [f"{album[:-1]}/{album}" for album in albums[:-1]]
    entries = (
        f'{{"id": "{n}", "owner": "1@N00", "event": "{e}", "split": "train", "photos": []}}'
        for n, e in enumerate(["party", "walk"])
    )
    texts = {
        "albums.csv": SHEET,
        "truth.csv": TRUTH_SHEET,
        "corrections.csv": CORRECTION,
        "events.yaml": "party: balloons\nwalk: a path",
        "backbone/config.json": "{}",
        "model/weights.safetensors": "",
        "model/model.json": """{"format": 1, "method": "refined", "events": ["a", "b"],
            "networks": {"backbone": {"name": "a/b", "revision": "c"}}, "training": {}}""",
        "manifest.json": f'{{"format": 1, "albums": [{",".join(entries)}]}}',
        "pec/train.txt": "\n".join(train),
        "pec/other_train.txt": "\n".join(train[1:]),
        "pec/test.txt": "walk/t",
        "pec/other_test.txt": "walk/t",
    }
    for name, text in texts.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
    # Model files are tracked by ctime, which moving a symlink does not change.
    for path in (workspace / "backbone/config.json", workspace / "model/weights.safetensors"):
        path.symlink_to(path.rename(workspace / path.name))
    shutil.copytree(PACKAGE, workspace / "package/albumevents")
    return workspace


def plan_stages(workspace, scenario, **change):
    """Return the fingerprint, input files and output files of each stage of the target `all`."""
    with chdir(workspace):
        context = build_run_context(
            load_settings({"results": scenario, **SCENARIOS[scenario], **change})
        )
    plan = {}
    for stage in get_enabled_stages(context):
        inputs, outputs = (
            [path for artifact in artifacts for path in artifact.get_paths(context)]
            for artifacts in (stage.inputs, stage.outputs)
        )
        # The job that gathers the shards shares the extraction's fingerprint.
        if outputs and stage.name != "gather_features":
            parameters, code_digest = get_parameters(stage, context), digest_stage_code(stage)
            digest = compute_fingerprint(parameters, inputs, code_digest)
            files = ({context.results / path for path in paths} for paths in (inputs, outputs))
            plan[stage.name] = digest, *files
    return plan


def find_outdated_stages(finished_plan, new_plan):
    """Return the `new_plan` stages with another fingerprint, a new output, or an outdated input."""
    outdated, outdated_files = set(), set()
    for name, (digest, inputs, outputs) in new_plan.items():
        old_digest, _, old_outputs = finished_plan.get(name, (None, None, set()))
        if digest != old_digest or outputs - old_outputs or inputs & outdated_files:
            outdated.add(name)
            outdated_files |= outputs
    return outdated


@pytest.fixture(scope="module")
def check_fingerprints(workspace):
    get_finished_plan = cache(partial(plan_stages, workspace))

    def check_scenario(scenario, expected, files=(), **change):
        finished_plan = get_finished_plan(scenario)
        package_files = {name: files[name] for name in files if name.startswith("package/")}
        with (
            editing_package(package_files)
            if package_files
            else replace_files(workspace, dict(files))
        ):
            new_plan = plan_stages(workspace, scenario, **change)
        stages = new_plan.keys() if change.keys() & KEYS_THAT_ADD_STAGES else finished_plan.keys()
        assert find_outdated_stages(finished_plan, new_plan) == expected & stages
        assert not expected or expected & stages

    return check_scenario


@contextmanager
def editing_package(files):
    """Make this process read other text for one file of the package."""
    ((name, text),) = files.items()
    path, open_file = PACKAGE / name.removeprefix("package/albumevents/"), Path.open

    def open_edited(self, mode="r", *arguments, **options):
        if self != path:
            return open_file(self, mode, *arguments, **options)
        return io.BytesIO(text.encode()) if "b" in mode else io.StringIO(text)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", open_edited)
        patch.setattr(Path, "read_bytes", lambda self: read_all(self.open("rb")))
        patch.setattr(
            fingerprint, "_summarise_file", cache(fingerprint._summarise_file.__wrapped__)
        )
        yield


def read_all(file):
    with file:
        return file.read()


@pytest.fixture(scope="module")
def check_dry_run(workspace):
    def simulate_scenario(scenario, *flags, **change):
        config = {"results": scenario, **SCENARIOS[scenario], **change}
        return parse_job_counts(
            simulate_workflow(workspace, *flags, package=workspace / "package", **config)
        ).keys()

    get_finished_stages = cache(simulate_scenario)

    def check_scenario(scenario, expected, files=(), **change):
        stages = get_finished_stages(scenario)
        if change.keys() & KEYS_THAT_ADD_STAGES or "manifest" in change.get("flickr", ()):
            stages = simulate_scenario(scenario, "-n", "--forceall", **change)
        with replace_files(workspace, dict(files)):
            assert simulate_scenario(scenario, "-n", **change) == expected & stages
        assert not expected or expected & stages

    return check_scenario


@contextmanager
def replace_files(workspace, files):
    """Replace `files` within the block. The originals are moved, which keeps their times."""
    backups = {workspace / name: workspace / f"kept-{index}" for index, name in enumerate(files)}
    for (path, backup), content in zip(backups.items(), files.values(), strict=True):
        if os.path.lexists(path):
            path.rename(backup)
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(workspace / content)
        elif content is not None:
            path.write_text(content)
    try:
        yield
    finally:
        for path, backup in backups.items():
            path.unlink(missing_ok=True)
            if os.path.lexists(backup):
                backup.rename(path)


def format_test_id(value):
    return value if isinstance(value, str) else "" if isinstance(value, set) else str(value)[:50]


def assign_checks(rows, needs_snakemake=lambda row: False):
    """Return the `rows` as test parameters, each with the name of the fixture that checks it."""
    return [
        pytest.param("check_fingerprints", *row)
        if row[0] in LABELLING_SCENARIOS and not needs_snakemake(row)
        else pytest.param("check_dry_run", *row, marks=pytest.mark.slow)
        for row in rows
    ]


@pytest.fixture
def check_scenario(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("check_scenario", "scenario", "change", "expected"),
    assign_checks(SETTINGS) + assign_checks(SNAKEMAKE_SETTINGS, lambda row: True),
    indirect=["check_scenario"],
    ids=format_test_id,
)
def test_changed_setting_reruns_its_stages(check_scenario, scenario, change, expected):
    check_scenario(scenario, expected, **change)


@pytest.mark.parametrize(
    ("check_scenario", "scenario", "files", "expected"),
    # Only Snakemake notices a missing output, and `evaluate_photos` is no stage.
    assign_checks(FILES, lambda row: "labelling/albums.csv" in row[1] or row[0] == "taught"),
    indirect=["check_scenario"],
    ids=format_test_id,
)
def test_changed_file_reruns_its_stages(check_scenario, scenario, files, expected):
    check_scenario(scenario, expected, files)


@pytest.mark.parametrize(
    ("check_scenario", "scenario", "name", "expected"),
    assign_checks(CODE, lambda row: row[1] == "grouping/occasions.py"),
    indirect=["check_scenario"],
    ids=format_test_id,
)
def test_changed_code_reruns_its_stages(check_scenario, scenario, name, expected):
    path = PACKAGE / name
    text = path.read_text("utf-8")
    if path.name in YAML_EDITS:
        edited_text = text.replace(*YAML_EDITS[path.name])
    else:
        edited_text = text + (
            "\nnovelty: [a new thing]\n" if path.suffix == ".yaml" else "\nx = 1\n"
        )
    check_scenario(scenario, expected, {f"package/albumevents/{name}": edited_text})


@pytest.mark.slow
def test_comments_and_docstrings_in_every_file_rerun_nothing(check_dry_run):
    def add_comments(path):
        text = path.read_text("utf-8")
        if path.suffix == ".py":
            text = re.sub(r'(?m)^( *""")(?=[A-Z])', r"\1Edited. ", text)
        return f"# Edited.\n{text}"

    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.yaml")]
    files = {f"package/{path.relative_to(PACKAGE.parent)}": add_comments(path) for path in paths}
    for scenario in ("labelling", "crawl"):
        check_dry_run(scenario, NOTHING, files)


def test_every_setting_has_a_rerun_case_or_belongs_to_a_stage():
    def list_keys(config):
        return {*config, *(f"flickr.{key}" for key in config.get("flickr", ()))}

    tested_keys = set().union(*(list_keys(change) for _, change, _ in SETTINGS))
    tested_keys.update(*(stage.setting_keys + stage.runtime_keys for stage in STAGES.values()))
    assert list_keys(yaml.safe_load((ROOT / "config.yaml").read_text())) <= tested_keys


def test_every_package_data_type_has_a_rerun_case():
    def get_kind(path):
        return path.parent if path.parent.name in ("page", "vocabularies") else path

    files = (path for path in PACKAGE.rglob("[!.]*.*") if not path.suffix.startswith(".py"))
    data = {get_kind(path) for path in files if path.suffix not in (".typed", ".parquet")}
    assert data <= {get_kind(PACKAGE / name) for _, name, _ in CODE}
