from albumevents.recognition.vocabulary import select_other_events

# The events that a model of the user's own data set keeps, besides those that it learns.
UNTRAINED_EVENTS = (
    select_other_events(list(context.texts["events"]), settings.events)
    if isinstance(settings.dataset, Path)
    else {}
)
# What each method's saved model is made of.
MODEL_PARTS = {
    "refined": ["refined"],
    "H-AN": [*(f"view-{view}" for view in VIEWS), "times", "coarse", "clusters", "fusion", *FINE],
}[settings.method]


rule train_refined:
    """Refine the text prior on the training albums."""
    input:
        **CORPUS,
        backbone=BACKBONE,
        prompts=EVENT_PROMPTS,
        params=plan_script_job("train_refined.{seed}{variant}", texts=EVENT_TEXTS),
    output:
        refined=get_trained_file("refined").pattern,
        done=get_marker_path("train_refined.{seed}{variant}"),
    log:
        get_log_path("train_refined.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training"),
    message:
        "Refining the text prior"
    script:
        "../scripts/train_refined.py"


rule trace_learning_curve:
    """Train the refined model on increasing numbers of albums per event."""
    input:
        **CORPUS,
        backbone=BACKBONE,
        prompts=EVENT_PROMPTS,
        params=plan_script_job(
            "trace_learning_curve.{seed}{variant}",
            settings=select_settings("curve_albums"),
            texts=EVENT_TEXTS,
        ),
    output:
        curve=get_trained_file("learning_curve").pattern,
        done=get_marker_path("trace_learning_curve.{seed}{variant}"),
    log:
        get_log_path("trace_learning_curve.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training"),
    message:
        "Tracing the learning curve"
    script:
        "../scripts/trace_learning_curve.py"


rule save_model:
    """Write the first seed's model."""
    input:
        parts=get_trained_files(MODEL_PARTS, settings.seed),
        networks=MODEL_NETWORKS,
        catalog=CATALOG,
        splits=FIRST_SPLITS,
        label_vectors=get_label_vectors if settings.method == "H-AN" else [],
        labels=rules.read_training_labels.output.labels,
        params=plan_script_job(
            "save_model", settings=select_settings("method", "seed"), untrained=UNTRAINED_EVENTS
        ),
    output:
        [update(path) for path in MODEL],
        record=update(get_result_path(layout.MODEL, layout.RECORD)),
        done=get_marker_path("save_model"),
    log:
        get_log_path("save_model"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Saving the model"
    script:
        "../scripts/save_model.py"
