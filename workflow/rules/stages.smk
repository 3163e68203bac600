# Describe a rule for each stage in albumevents/pipeline/stages.py. labelling.smk declares them.
from albumevents.pipeline.runner import digest_stage_code, get_enabled_stages, get_parameters
from albumevents.pipeline.stages import STAGES


def get_files(artifact, run=context):
    """Return the artifact's file, or a list if it has none or several."""
    files = [get_result_path(path) for path in artifact.get_paths(run)]
    return files[0] if len(files) == 1 and artifact.name != "networks" else files


def describe_rule(stage, suffix="", get_context=None, name=None, inputs={}, outputs={}):
    """Return the directives of a rule that runs `stage`.

    A rule with several jobs has their wildcards in `suffix`, and `get_context` maps those to each
    job's context. `inputs` and `outputs` replace the artifacts' files, by name.
    """
    get_context = get_context or (lambda wildcards: context)
    job = (stage.replaces or stage.name) + suffix
    inputs = {**{each.name: get_files(each) for each in stage.inputs}, **inputs}
    outputs = {**{each.name: get_files(each) for each in stage.outputs}, **outputs}
    manifest = next((outputs[each.name] for each in stage.outputs if each.is_manifest), None)
    outputs |= {each.name: update(outputs[each.name]) for each in stage.outputs if each.is_result}
    if stage.needs_photos:
        inputs["photos_check"] = require_photos("A gallery")
    return SimpleNamespace(
        name=name or stage.name,
        stage=stage,
        get_context=get_context,
        log_name=stage.name + suffix,
        inputs=inputs,
        outputs={**outputs, "done": get_marker_path(job)} if outputs else {},
        params=plan_job(
            job,
            name or stage.name,
            lambda wildcards: get_parameters(stage, get_context(wildcards)),
            lambda: digest_stage_code(stage),
            manifest,
        ),
    )


def bind_job(spec):
    """Return the input function for a job's parameter file, which also tells the job its context."""

    def get_params_file(wildcards):
        job_context = spec.get_context(wildcards)
        config["stage_jobs"][spec.log_name.format(**wildcards)] = spec.stage.name, job_context
        return spec.params(wildcards)

    return get_params_file


def get_network_context(wildcards):
    role, path = wildcards.role, NETWORK.format(**wildcards)
    return replace(context, networks={role: NETWORK_REQUESTS[path]})


def get_prompt_context(wildcards):
    run = get_run(wildcards)
    no_scenes = {"scenes": {}, "no_scene": [], "blank": []}
    return run if wildcards.texts == "all" else replace(run, texts=run.texts | no_scenes)


def get_feature_context(wildcards):
    return context if wildcards.kind == "cues" else context.replace_settings({"cues": []})


def get_seed_context(wildcards):
    return context.replace_settings({"seed": int(wildcards.seed)})


RULE_OPTIONS = {
    "fetch_network": {
        "suffix": ".{role}.{choice}",
        "get_context": get_network_context,
        "outputs": {"networks": NETWORK},
    },
    "encode_prompts": {
        "suffix": ".{texts}{variant}",
        "get_context": get_prompt_context,
        "outputs": {"prompts": get_work_path("prompts/{texts}{variant}.parquet")},
    },
    "extract_more_features": {
        "suffix": ".{kind}{variant}",
        "get_context": get_feature_context,
        "inputs": {"networks": lambda wildcards: get_networks(wildcards.kind, wildcards=wildcards)},
        "outputs": {"more_features": MORE_FEATURES},
    },
}
SPECS = {
    stage.name: describe_rule(stage, **RULE_OPTIONS.get(stage.name, {}))
    for stage in get_enabled_stages(context)
}

if settings.shards > 1:
    # The gathering job takes over the outputs and the fingerprint, so `shards` invalidates nothing.
    extraction = SPECS["extract_features"]
    extraction.outputs = {"features": temp(get_result_path(artifacts.SHARD_PATTERN))}
    extraction.log_name += ".{shard}-of-{shards}"
    extraction.get_context = lambda wildcards: replace(context, shard_index=int(wildcards.shard))
    SPECS["gather_features"].params = extraction.params

# Each further seed holds out another half of the albums that have photo labels.
MORE_SEEDS = [] if settings.trains or not context.label_csv else get_seeds({})[1:]
SEED_TRUTH = get_work_path("annotation/seed-{seed}/photo_labels.parquet")
SEED_SVMS = get_work_path("annotation/seed-{seed}/seed_svms.safetensors")
SEED_SCORES = get_work_path("annotation/seed-{seed}/scores.safetensors")
SEED_RULES = [("match_for_seed", "match_photo_labels", {}, {"truth": SEED_TRUTH})]
if settings.seeds == "svm":
    # The first seed's job encodes the examples, so that no two jobs do that at once.
    svm_inputs = {"truth": SEED_TRUTH, "first": get_files(artifacts.SEED_SVMS)}
    SEED_RULES += [
        ("train_svms_for_seed", "train_seed_svms", svm_inputs, {"svms": SEED_SVMS}),
        ("score_for_seed", "score_photos", {"svms": SEED_SVMS}, {"scores": SEED_SCORES}),
    ]
for name, stage_name, inputs, outputs in SEED_RULES if MORE_SEEDS else []:
    SPECS[name] = describe_rule(
        STAGES[stage_name], ".{seed}", get_seed_context, name, inputs, outputs
    )
