from albumevents.library.datasets.labelled import EMBEDDING_ALBUMS_CSV, EMBEDDINGS


rule read_labels:
    """Read the labels separately from the photos, so that relabelling rescans nothing."""
    input:
        SOURCE,
        params=plan_script_job(
            "read_labels", source=context.dataset_source, listing=context.digests.album_labels
        ),
    output:
        labels=get_result_path(layout.TRAINING, "labels.parquet"),
        importance=get_result_path(layout.TRAINING, "importance.parquet"),
        done=get_marker_path("read_labels"),
    log:
        get_log_path("read_labels"),
    group:
        estimator.get_group("prepare")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("scanning"),
    message:
        "Reading the labels"
    script:
        "../scripts/read_labels.py"


rule read_training_labels:
    """Read the labels without those of predefined test albums, which then retrain nothing."""
    input:
        SOURCE,
        params=plan_script_job(
            "read_training_labels",
            source=context.dataset_source,
            listing=context.digests.training_labels,
        ),
    output:
        labels=get_work_path("training_labels.parquet"),
        done=get_marker_path("read_training_labels"),
    log:
        get_log_path("read_training_labels"),
    priority: 1  # So that a mistake in the labels is found before the long step.
    group:
        estimator.get_group("prepare")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("scanning"),
    message:
        "Reading the training labels"
    script:
        "../scripts/read_training_labels.py"


rule split_albums:
    """Split the albums. Training reads only this table, which has no test labels."""
    input:
        catalog=CATALOG,
        labels=rules.read_training_labels.output.labels,
        params=plan_script_job(
            "split_albums.{seed}{variant}",
            settings=select_settings("test_share", "validation_share"),
        ),
    output:
        splits=SPLITS.pattern,
        done=get_marker_path("split_albums.{seed}{variant}"),
    log:
        get_log_path("split_albums.{seed}{variant}"),
    priority: 1
    group:
        estimator.get_group("prepare")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("brief"),
    message:
        "Splitting the albums"
    script:
        "../scripts/split_albums.py"


rule embed_labels:
    """Compute a vector for each event's name."""
    input:
        backbone=BACKBONE,
        # The base run's, since an ablation's other descriptions leave the names as they are.
        prompts=EVENT_PROMPTS({}),
        labels=rules.read_training_labels.output.labels,
        params=plan_script_job(
            "embed_labels.{choice}{variant}",
            source=lambda wildcards: get_run(wildcards).settings.label_vectors,
            listing=lambda wildcards: digest_local_files(
                get_run(wildcards).settings.label_vectors
            ),
        ),
    output:
        vectors=LABEL_VECTORS,
        done=get_marker_path("embed_labels.{choice}{variant}"),
    log:
        get_log_path("embed_labels.{choice}{variant}"),
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("word vectors"),
    message:
        "Embedding the labels"
    script:
        "../scripts/embed_labels.py"


rule fit_view:
    """Define the scene, image or attribute feature, and standardise it."""
    input:
        **CORPUS,
        backbone=BACKBONE,
        networks=lambda wildcards: get_networks(wildcards.view, wildcards=wildcards),
        more_features=lambda wildcards: get_more_features(wildcards.view, wildcards),
        params=plan_script_job(
            "fit_view.{seed}.{view}{variant}",
            network=lambda wildcards: get_network_names(wildcards.view, wildcards=wildcards),
        ),
    output:
        view=get_trained_file("view-{view}").pattern,
        done=get_marker_path("fit_view.{seed}.{view}{variant}"),
    log:
        get_log_path("fit_view.{seed}.{view}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: workflow.cores
    resources:
        **estimator.get_resources("views"),
    message:
        "Preparing the {wildcards.view} feature"
    script:
        "../scripts/fit_view.py"


rule time_vectors:
    """Describe each album's time and duration."""
    input:
        **CORPUS,
        params=plan_script_job(
            "time_vectors.{seed}{variant}", settings=select_settings("time_feature")
        ),
    output:
        times=get_trained_file("times").pattern,
        done=get_marker_path("time_vectors.{seed}{variant}"),
    log:
        get_log_path("time_vectors.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Making the time vectors"
    script:
        "../scripts/time_vectors.py"


# A data set of embeddings may be in that very folder, and Snakemake deletes a rule's outputs.
if not context.embeddings:

    rule embeddings:
        """Write the data set without its photos, names and places, to be shared."""
        input:
            catalog=CATALOG,
            corrections=get_result_path(artifacts.LOCATED.path),
            features=FEATURES,
            backbone=BACKBONE,
            labels=rules.read_labels.output.labels,
            importance=rules.read_labels.output.importance,
            params=plan_script_job("embeddings"),
        output:
            sheet=update(get_result_path(layout.EMBEDDINGS, EMBEDDING_ALBUMS_CSV)),
            embeddings=update(get_result_path(layout.EMBEDDINGS, EMBEDDINGS)),
            summary=get_summary_path("embeddings"),
            done=get_marker_path("embeddings"),
        log:
            get_log_path("embeddings"),
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            **estimator.get_resources("training"),
        message:
            "Writing the embeddings"
        script:
            "../scripts/embeddings.py"
