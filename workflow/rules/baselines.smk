rule train_network_baselines:
    """Train FC and AN on one feature, AN without its label loss, and AN at each m."""
    input:
        **CORPUS,
        view=get_trained_file("view-{view}"),
        label_vectors=get_label_vectors,
        coarse=get_trained_file("coarse"),
        params=plan_script_job(
            "train_network_baselines.{seed}.{view}{variant}",
            settings=select_settings("device"),
            curve=select_by_methods("studies_attention", select_settings("curve_photos"), {}),
        ),
    output:
        networks=get_trained_file("networks-{view}").pattern,
        done=get_marker_path("train_network_baselines.{seed}.{view}{variant}"),
    log:
        get_log_path("train_network_baselines.{seed}.{view}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training", gpu=True),
    message:
        "Training the network baselines: {wildcards.view}"
    script:
        "../scripts/train_network_baselines.py"


rule train_svm_baselines:
    """Train AgS and AvS on each feature, the time SVM, and the classifiers of H-AvS."""
    input:
        **CORPUS,
        views=get_trained_files([f"view-{view}" for view in VIEWS]),
        times=get_trained_file("times"),
        params=plan_script_job(
            "train_svm_baselines.{seed}{variant}",
            settings=select_settings("confusion", "damping"),
            requested=lambda wildcards: get_methods(wildcards).svms,
        ),
    output:
        svms=get_trained_file("svms").pattern,
        done=get_marker_path("train_svm_baselines.{seed}{variant}"),
    log:
        get_log_path("train_svm_baselines.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training"),
    message:
        "Training the SVM baselines"
    script:
        "../scripts/train_svm_baselines.py"


rule fuse_baselines:
    """Fuse the predictions for LF-AvS, LF-FC, LF-AN and H-AvS."""
    input:
        **CORPUS,
        svms=select_by_methods("svms", get_trained_file("svms")),
        networks=select_by_methods(
            "needs_networks", get_trained_files([f"networks-{view}" for view in VIEWS])
        ),
        params=plan_script_job(
            "fuse_baselines.{seed}{variant}",
            settings=select_settings("fusion_step"),
            methods=lambda wildcards: get_methods(wildcards).baselines,
        ),
    output:
        baselines=get_trained_file("baselines").pattern,
        done=get_marker_path("fuse_baselines.{seed}{variant}"),
    log:
        get_log_path("fuse_baselines.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Fusing the baselines"
    script:
        "../scripts/fuse_baselines.py"


rule predict_zero_shot:
    """Recognise the albums from the events' descriptions, with no training."""
    input:
        **CORPUS,
        backbone=BACKBONE,
        prompts=EVENT_PROMPTS,
        params=plan_script_job("predict_zero_shot.{seed}{variant}", texts=EVENT_TEXTS),
    output:
        predictions=get_trained_file("zero-shot").pattern,
        done=get_marker_path("predict_zero_shot.{seed}{variant}"),
    log:
        get_log_path("predict_zero_shot.{seed}{variant}"),
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Recognising without training"
    script:
        "../scripts/predict_zero_shot.py"


rule train_own_method:
    """Fit the class in the user's file, and predict each test album."""
    input:
        **CORPUS,
        backbone=BACKBONE,
        params=plan_script_job("train_own_method.{seed}.{own}{variant}", file=get_method_file),
    output:
        predictions=get_trained_file("own-class-{own}").pattern,
        done=get_marker_path("train_own_method.{seed}.{own}{variant}"),
    log:
        get_log_path("train_own_method.{seed}.{own}{variant}"),
    priority: 1  # So that a mistake in the file is found before any training.
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("training", gpu=True),
    message:
        "Training your method: {wildcards.own}"
    script:
        "../scripts/train_own_method.py"


rule read_predictions:
    """Match the user's predictions file to the test albums."""
    input:
        **CORPUS,
        params=plan_script_job("read_predictions.{seed}.{own}{variant}", file=get_method_file),
    output:
        predictions=get_trained_file("own-sheet-{own}").pattern,
        done=get_marker_path("read_predictions.{seed}.{own}{variant}"),
    log:
        get_log_path("read_predictions.{seed}.{own}{variant}"),
    priority: 1  # So that a mistake in the file is found before any training.
    group:
        estimator.get_group("analyse")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("labelling"),
    message:
        "Reading your predictions: {wildcards.own}"
    script:
        "../scripts/read_predictions.py"
