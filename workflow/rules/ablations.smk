# The evaluation's tables that the ablations' folder has too, with the rows of every run.
JOINED = ["methods", "runs", "events", "predictions"]
SCORED = {name: get_work_path(f"ablations/{{ablation}}/{name}.parquet") for name in JOINED}
RUNS = [BASE, *context.ablations]


rule score_run:
    """Score the base run or one ablation. Its inputs decide which stages it shares."""
    input:
        parts=lambda wildcards: expand_trained_seeds(*get_methods(wildcards).prediction_parts)(
            wildcards
        ),
        catalog=CATALOG,
        features=FEATURES,
        all_splits=expand_seeds(SPLITS),
        labels=rules.read_labels.output.labels,
        networks=select_by_methods("uses_views", get_all_networks, [BACKBONE]),
        params=plan_script_job(
            "score_run.{ablation}",
            settings=select_settings("method", "methods", "time_feature", "label_vectors"),
            data=DATA_NAME,
            run=lambda wildcards: get_run(wildcards).settings.name,
            seeds=get_seeds,
        ),
    output:
        **SCORED,
        done=get_marker_path("score_run.{ablation}"),
    log:
        get_log_path("score_run.{ablation}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training"),
    message:
        "Scoring the run {wildcards.ablation}"
    script:
        "../scripts/score_run.py"


rule compare_ablations:
    """Put every run in one table."""
    input:
        **{name: expand(pattern, ablation=RUNS) for name, pattern in SCORED.items()},
        catalog=CATALOG,
        networks=[BACKBONE],
        params=plan_script_job(
            "compare_ablations",
            tables=JOINED,
            changes=context.provenance["settings"]["ablations"],
            headlines=[row for name in RUNS for row in get_methods({"ablation": name}).headlines],
        ),
    output:
        [
            report(update(get_result_path(layout.ABLATIONS, name)), category="Ablations")
            for name in ("methods.md", "methods.tex", *(f"{name}.csv" for name in JOINED))
        ],
        record=update(get_result_path(layout.ABLATIONS, layout.RECORD)),
        summary=get_summary_path("compare_ablations"),
        done=get_marker_path("compare_ablations"),
    log:
        get_log_path("compare_ablations"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Comparing the ablations"
    script:
        "../scripts/compare_ablations.py"


rule ablations:
    input:
        rules.compare_ablations.output,


# A job on a cluster starts from its own wildcards, and must know which run its variant is of.
for name in RUNS:
    get_rule_inputs("score_run", Wildcards(ablation=name))
