FINE = [f"fine-{feature}" for feature in (*VIEWS, "time")]


rule train_coarse:
    """Train the coarse attention network on the scene feature, and choose its sizes."""
    input:
        **CORPUS,
        view=get_trained_file("view-scene"),
        label_vectors=get_label_vectors,
        params=plan_script_job(
            "train_coarse.{seed}{variant}",
            settings=select_settings(
                "latent_sizes",
                "hidden_sizes",
                "photos_per_album",
                "label_loss_weight",
                "epochs",
                "device",
            ),
        ),
    output:
        coarse=get_trained_file("coarse").pattern,
        done=get_marker_path("train_coarse.{seed}{variant}"),
    log:
        get_log_path("train_coarse.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training", gpu=True),
    message:
        "Training the coarse network"
    script:
        "../scripts/train_coarse.py"


rule coarse_confusion:
    """Measure which events the coarse network confuses."""
    input:
        **CORPUS,
        view=get_trained_file("view-scene"),
        label_vectors=get_label_vectors,
        coarse=get_trained_file("coarse"),
        params=plan_script_job(
            "coarse_confusion.{seed}{variant}", settings=select_settings("confusion", "device")
        ),
    output:
        confusion=get_trained_file("confusion").pattern,
        done=get_marker_path("coarse_confusion.{seed}{variant}"),
    log:
        get_log_path("coarse_confusion.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training", gpu=True),
    message:
        "Measuring its confusion"
    script:
        "../scripts/coarse_confusion.py"


rule cluster_events:
    """Cluster the confused events by Affinity Propagation."""
    input:
        confusion=get_trained_file("confusion"),
        params=plan_script_job(
            "cluster_events.{seed}{variant}", settings=select_settings("damping")
        ),
    output:
        clusters=get_trained_file("clusters").pattern,
        done=get_marker_path("cluster_events.{seed}{variant}"),
    log:
        get_log_path("cluster_events.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Clustering the events"
    script:
        "../scripts/cluster_events.py"


rule train_fine:
    """Train one feature's attention network for each cluster."""
    input:
        **CORPUS,
        view=get_trained_file("view-{view}"),
        label_vectors=get_label_vectors,
        coarse=get_trained_file("coarse"),
        clusters=get_trained_file("clusters"),
        params=plan_script_job(
            "train_fine.{seed}.{view}{variant}", settings=select_settings("device")
        ),
    output:
        fine=get_trained_file("fine-{view}").pattern,
        done=get_marker_path("train_fine.{seed}.{view}{variant}"),
    log:
        get_log_path("train_fine.{seed}.{view}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training", gpu=True),
    message:
        "Training the fine networks: {wildcards.view}"
    script:
        "../scripts/train_fine.py"


rule train_fine_time:
    """Train the time SVM for each cluster."""
    input:
        **CORPUS,
        times=get_trained_file("times"),
        clusters=get_trained_file("clusters"),
        params=plan_script_job("train_fine_time.{seed}{variant}"),
    output:
        fine=get_trained_file("fine-time").pattern,
        done=get_marker_path("train_fine_time.{seed}{variant}"),
    log:
        get_log_path("train_fine_time.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Training the time SVMs"
    script:
        "../scripts/train_fine_time.py"


rule search_fusion:
    """Search each cluster's fusion weights."""
    input:
        **CORPUS,
        clusters=get_trained_file("clusters"),
        fine=get_trained_files(FINE),
        params=plan_script_job(
            "search_fusion.{seed}{variant}", settings=select_settings("fusion_step")
        ),
    output:
        fusion=get_trained_file("fusion").pattern,
        done=get_marker_path("search_fusion.{seed}{variant}"),
    log:
        get_log_path("search_fusion.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Searching the fusion weights"
    script:
        "../scripts/search_fusion.py"


rule predict_hierarchy:
    """Combine the coarse and fine probabilities into H-AN's predictions."""
    input:
        coarse=get_trained_file("coarse"),
        clusters=get_trained_file("clusters"),
        fine=get_trained_files(FINE),
        fusion=get_trained_file("fusion"),
        params=plan_script_job("predict_hierarchy.{seed}{variant}"),
    output:
        predictions=get_trained_file("predictions").pattern,
        done=get_marker_path("predict_hierarchy.{seed}{variant}"),
    log:
        get_log_path("predict_hierarchy.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Predicting with H-AN"
    script:
        "../scripts/predict_hierarchy.py"


rule coarse:
    input:
        expand_trained_seeds("coarse"),


rule clusters:
    input:
        expand_trained_seeds("confusion", "clusters"),


rule fine:
    input:
        expand_trained_seeds(*FINE),


rule fusion:
    input:
        expand_trained_seeds("fusion", "predictions"),
