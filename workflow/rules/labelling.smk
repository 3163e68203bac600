# The rules that stages.smk describes, and the targets that use them.
for spec in SPECS.values():
    scheduling = spec.stage.scheduling

    rule:
        name:
            spec.name
        input:
            **spec.inputs,
            params=bind_job(spec),
        output:
            **spec.outputs,
        log:
            get_log_path(spec.log_name),
        priority: scheduling.priority
        group:
            estimator.get_group(scheduling.group)
        localrule: scheduling.is_local
        conda:
            ENVIRONMENT
        threads: workflow.cores if scheduling.threads is None else scheduling.threads
        resources:
            **estimator.get_resources(
                scheduling.resource_class,
                sharded=spec.name == "extract_features",
                gpu=scheduling.uses_gpu,
            ),
        message:
            spec.stage.message
        script:
            "../scripts/run_stage.py"


rule download:
    """Fetch every model and set of word vectors that later jobs would."""
    input:
        list(NETWORK_REQUESTS),
        get_word_vectors if settings.trains else [],
    message:
        "Downloaded"


rule features:
    input:
        CATALOG,
        NETWORKS,
        FEATURES,
        get_files(artifacts.MORE_FEATURES),


rule annotate:
    input:
        rules.features.input,
        rules.export_tables.output,
        # An outdated gallery would save over corrections that this run has read.
        get_result_path(layout.GALLERY_PAGE)
        if (context.results / layout.GALLERY_PAGE).exists()
        else [],


rule gallery:
    input:
        rules.annotate.input,
        rules.build_gallery.output,


for target in () if settings.crawls else ("crawl", "curate"):

    rule:
        name:
            target
        input:
            lambda wildcards: sys.exit("Error: A crawl needs `--config dataset=flickr22`."),
