import os
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from albumevents.pipeline import artifacts
from albumevents.pipeline.fingerprint import digest_script
from albumevents.pipeline.planning import digest_local_files
from albumevents.recognition.models.model_card import CARD, WEIGHTS
from albumevents.research.flickr.settings import REQUEST_TIMING_KEYS
from albumevents.research.methods import VIEWS, Methods, format_file_stem
from albumevents.storage.files import compute_digest
from albumevents.workflow.resources import ResourceEstimator
from albumevents.workflow.params import PlannedJobs
from albumevents.workflow.session import Hooks, plan_run
from albumevents.workflow.variants import (
    BASE,
    VARIANT,
    VariantFile,
    VariantRule,
    Variants,
    Wildcards,
)

# As a module, Snakemake may have put a prefix before the path that the rule was given.
PREFIX = Path(rules.catalog.input.catalog).parent
context = plan_run(config, PREFIX)
settings = context.settings
planned_jobs = PlannedJobs(context.results)
hooks = Hooks(context, PREFIX, planned_jobs)
estimator = ResourceEstimator(settings, context.photo_count)
variants = Variants(context, RESULTS)
get_run = variants.get_run

# From here on, `config` is what every job gets. No change in it reruns a job by itself.
config = {
    "prefix": str(PREFIX),
    "context": context,
    "stage_jobs": {},
    "planned": planned_jobs,
    "pace": settings.flickr.model_dump(include=REQUEST_TIMING_KEYS),
}


def get_result_path(*parts):
    return str(RESULTS.joinpath(*parts))


def get_work_path(name):
    return get_result_path(layout.WORK, name)


def get_log_path(job):
    return get_result_path(layout.LOGS, f"{job}.log")


def get_marker_path(job):
    return get_result_path(layout.MARKERS, job)


def get_summary_path(job):
    return get_result_path(layout.SUMMARIES, f"{job}.txt")


def get_trained_file(name, seed="{seed}"):
    """Return the input function for the trained part `name`. Its `.pattern` is the output."""
    return VariantFile(
        variants, get_result_path(layout.TRAINING, f"seed-{seed}", f"{name}{{variant}}.safetensors")
    )


def get_trained_files(names, seed="{seed}"):
    return lambda wildcards: [get_trained_file(name, seed)(wildcards) for name in names]


def get_seeds(wildcards):
    run_settings = get_run(wildcards).settings
    return list(range(run_settings.seed, run_settings.seed + run_settings.repeats))


def expand_seeds(*files):
    """Return an input function that lists `files` for every seed of the job's run."""
    return lambda wildcards: [
        variants.get_file(file.pattern, wildcards, seed=seed)
        for seed in get_seeds(wildcards)
        for file in files
    ]


def expand_trained_seeds(*names):
    return expand_seeds(*map(get_trained_file, names))


def select_settings(*keys):
    """Return a function of wildcards that gives the job's values of the settings `keys`."""
    return lambda wildcards: get_run(wildcards).settings.model_dump(mode="json", include=set(keys))


def plan_script_job(job, rule_name=None, file_manifest=None, **params):
    """Call `plan_job` for a rule with its own script. `params` may be functions of wildcards."""
    rule_name = rule_name or job.partition(".")[0]
    return plan_job(
        job,
        rule_name,
        lambda wildcards: {key: evaluate_input(value, wildcards) for key, value in params.items()},
        lambda: digest_script(Path(workflow.source_path(f"../scripts/{rule_name}.py"))),
        file_manifest,
    )


def plan_job(job, rule_name, get_params, get_code_digest, manifest):
    """Return the input function for the parameter file of `job`, a name with wildcards.

    The file follows the job's fingerprint, and the files that the output `manifest` lists.
    """
    files, get_code_digest = {}, cache(get_code_digest)

    def describe_job(wildcards):
        return get_params(wildcards), get_rule_inputs(rule_name, wildcards)

    def get_params_file(wildcards):
        if (name := job.format(**wildcards)) not in files:
            listed_in = manifest and os.path.relpath(manifest.format(**wildcards), RESULTS)
            files[name] = planned_jobs.add(
                name, *describe_job(wildcards), get_code_digest(), listed_in
            )
        return get_result_path(files[name])

    if "{variant}" in job:
        get_outputs = cache(lambda: make_relative(getattr(rules, rule_name).output))
        variants.rules[rule_name] = VariantRule(get_outputs, describe_job)
    return get_params_file


def get_rule_inputs(rule_name, wildcards):
    rule_inputs = getattr(rules, rule_name).input
    inputs = [
        evaluate_input(item, wildcards) for item in rule_inputs if item is not rule_inputs.params
    ]
    return make_relative(flatten(inputs))


def evaluate_input(value, wildcards):
    return value(wildcards) if callable(value) else value


def make_relative(paths):
    return [os.path.relpath(path, PREFIX) for path in paths]


def get_more_features(kind, wildcards):
    """Return the manifest of the features of this `kind`, if the run extracts them separately."""
    is_extracted = kind in artifacts.get_more_feature_kinds(get_run(wildcards))
    return [variants.get_file(MORE_FEATURES, wildcards, kind=kind)] if is_extracted else []


def get_networks(*roles, wildcards={}):
    return [
        get_result_path(path) for path in artifacts.get_network_paths(get_run(wildcards), *roles)
    ]


def get_network_names(*kinds, wildcards):
    return [Path(item).name for item in get_networks(*kinds, wildcards=wildcards)]


def get_all_networks(wildcards):
    return get_networks(wildcards=wildcards)


def get_label_vectors(wildcards):
    """Return the file of the label vectors. Each value of that setting has its own."""
    choice = compute_digest(get_run(wildcards).settings.label_vectors)
    return variants.get_file(LABEL_VECTORS, wildcards, choice=choice)


def get_word_vectors(wildcards):
    runs = [{"ablation": name} for name in (BASE, *context.ablations)]
    return [get_label_vectors(run) for run in runs if get_run(run).settings.label_vectors != "text"]


def require_photos(purpose):
    """Return an input that stops the run if the data set has only embeddings."""
    message = f"Error: {purpose} needs photos, and {context.embeddings} has only embeddings."
    return (lambda wildcards: sys.exit(message)) if context.embeddings else []


def get_methods(wildcards):
    run_settings = get_run(wildcards).settings
    return Methods(run_settings.methods, run_settings.method)


def select_by_methods(attribute, value, otherwise=[]):
    """Return a function of wildcards: `value` if the run's methods have `attribute` set."""
    return lambda wildcards: evaluate_input(
        value if getattr(get_methods(wildcards), attribute) else otherwise, wildcards
    )


def get_method_file(wildcards):
    """Return the path and digest of the user's method file for the job."""
    for path in get_methods(wildcards).custom_paths:
        if format_file_stem(path.stem) == wildcards.own:
            digests = get_run(wildcards).provenance["inputs"]["methods"]
            return {"path": str(path), "digest": digests[path.stem]}
    return None  # The base run is also asked about a method that only an ablation has.


ENVIRONMENT = "../../envs/albumevents.yaml"
CATALOG = get_result_path(layout.CATALOG)
CRAWLED_CSV = get_result_path(layout.CRAWLED_CSV)
SOURCE = [get_result_path(path) for path in artifacts.SOURCE.get_paths(context)]
EVENT_TEXTS = lambda wildcards: get_run(wildcards).event_texts
# Training has prompts of its own, so that new scenes do not retrain.
EVENT_PROMPTS = VariantFile(variants, get_work_path("prompts/events{variant}.parquet"))

NETWORK = get_result_path(artifacts.NETWORK_PATTERN)
NETWORKS = get_all_networks({})
# By its manifest, each network of the base run or an ablation.
NETWORK_REQUESTS = {
    get_result_path(*artifacts.get_network_paths(run, role)): request
    for run in (context, *context.ablations.values())
    for role, request in run.networks.items()
}
(BACKBONE,) = get_networks("backbone")
FEATURES = get_result_path(artifacts.FEATURES.path)
MORE_FEATURES = get_work_path("features/{kind}{variant}.receipt.json")

MODEL = [get_result_path(layout.MODEL, CARD), get_result_path(layout.MODEL, WEIGHTS)]
MODEL_NETWORKS = [get_result_path(path) for path in artifacts.MODEL_NETWORKS.get_paths(context)]

METHODS = get_methods({})
SPLITS = VariantFile(
    variants, get_result_path(layout.TRAINING, "seed-{seed}/splits{variant}.parquet")
)
FIRST_SPLITS = (lambda wildcards: expand_seeds(SPLITS)(wildcards)[0]) if settings.trains else []
LABEL_VECTORS = get_result_path(layout.TRAINING, "label_vectors.{choice}{variant}.safetensors")
# The inputs of `Corpus.load`.
CORPUS = {"catalog": CATALOG, "features": FEATURES, "splits": SPLITS}


wildcard_constraints:
    seed=r"\d+",
    view="|".join(VIEWS),
    own=r"[\w+-]+",
    choice="[0-9a-f]+",
    kind="image|scene|cues",
    texts="all|events",
    variant=VARIANT,
    ablation="[^/]+",
