REPORTED = METHODS.list_output_files(with_photos=not context.embeddings)
if isinstance(settings.dataset, Path):
    DATA_NAME = "/".join(settings.dataset.parts[-2:])
else:
    DATA_NAME = (
        "a new Flickr crawl, not the paper's photos" if settings.crawls else "the synthetic demo"
    )


rule write_evaluation:
    """Score every method on the test albums. No other rule scores against their labels."""
    input:
        parts=lambda wildcards: expand_trained_seeds(*get_methods(wildcards).parts)(wildcards),
        catalog=CATALOG,
        features=FEATURES,
        splits=FIRST_SPLITS,
        all_splits=expand_seeds(SPLITS),
        label_vectors=select_by_methods("needs_label_vectors", get_label_vectors),
        labels=rules.read_labels.output.labels,
        importance=rules.read_labels.output.importance,
        networks=select_by_methods("uses_views", get_all_networks, [BACKBONE]),
        params=plan_script_job(
            "write_evaluation",
            settings=select_settings("method", "methods", "time_feature", "label_vectors"),
            data=DATA_NAME,
            run=lambda wildcards: get_run(wildcards).settings.name,
            seeds=get_seeds,
        ),
    output:
        [
            report(update(get_result_path(layout.EVALUATION, name)), category=category)
            for category, names in REPORTED.items()
            for name in names
        ],
        record=update(get_result_path(layout.EVALUATION, layout.RECORD)),
        summary=get_summary_path("write_evaluation"),
        done=get_marker_path("write_evaluation"),
    log:
        get_log_path("write_evaluation"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training"),
    message:
        "Evaluating"
    script:
        "../scripts/write_evaluation.py"
