rule draw_demo:
    """Draw a small synthetic data set."""
    input:
        params=plan_script_job("draw_demo"),
    output:
        photos=directory(get_result_path(layout.DRAWINGS)),
        done=get_marker_path("draw_demo"),
    log:
        get_log_path("draw_demo"),
    group:
        estimator.get_group("prepare")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("brief"),
    message:
        "Drawing the synthetic demo"
    script:
        "../scripts/draw_demo.py"
