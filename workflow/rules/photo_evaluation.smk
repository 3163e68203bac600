PHOTO_REPORTS = ["methods.csv", "methods.tex", "runs.csv", "figures.tex"]
PHOTO_REPORTS += [
    f"{name}.{end}" for name in ("classes", "confusion") for end in ("csv", "png", "pdf")
]
# The inputs of `Annotation.load`.
ANNOTATION = {each.name: get_files(each) for each in STAGES["propagate_labels"].inputs}
# Only SVMs that learn from the photo labels give each seed its own scores.
SCORES_BY_SEED = SEED_SCORES if settings.seeds == "svm" else ANNOTATION["scores"]


rule evaluate_photos:
    """Score propagation and its baselines on the held-out photos."""
    input:
        **ANNOTATION,
        truths=[
            ANNOTATION["truth"],
            *(SEED_TRUTH.replace("{seed}", str(seed)) for seed in MORE_SEEDS),
        ],
        all_scores=[
            ANNOTATION["scores"],
            *(SCORES_BY_SEED.replace("{seed}", str(seed)) for seed in MORE_SEEDS),
        ],
        catalog=CATALOG,
        networks=MODEL_NETWORKS,
        params=plan_script_job(
            "evaluate_photos",
            settings=select_settings("propagation", "min_evidence"),
            data="/".join(context.label_csv.parts[-2:]),
            run=settings.name,
            seeds=[settings.seed, *MORE_SEEDS],
        ),
    output:
        [
            report(update(get_result_path(layout.PHOTO_EVALUATION, name)), category="Photo labels")
            for name in PHOTO_REPORTS
        ],
        record=update(get_result_path(layout.PHOTO_EVALUATION, layout.RECORD)),
        summary=get_summary_path("evaluate_photos"),
        done=get_marker_path("evaluate_photos"),
    log:
        get_log_path("evaluate_photos"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("comparing"),
    message:
        "Evaluating the photo labels"
    script:
        "../scripts/evaluate_photos.py"
