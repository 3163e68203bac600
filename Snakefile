# Recognise the events in photo albums: catalog, features, albums, recognition, photo labels, export.

from snakemake.utils import min_version

min_version("9.27")


# config.yaml lists the defaults. It is no `configfile`, since saved settings take their place.
report: "workflow/report/workflow.rst"


include: "workflow/rules/results.smk"
include: "workflow/rules/common.smk"
include: "workflow/rules/stages.smk"
include: "workflow/rules/labelling.smk"


if settings.is_demo:

    include: "workflow/rules/demo.smk"


if settings.crawls:

    include: "workflow/rules/flickr.smk"


# With a given model these are left out, or a forced run could wipe one that is inside `results`.
if settings.trains:

    include: "workflow/rules/dataset.smk"
    include: "workflow/rules/hierarchy.smk"
    include: "workflow/rules/baselines.smk"
    include: "workflow/rules/model.smk"
    include: "workflow/rules/evaluation.smk"


if settings.ablations:

    include: "workflow/rules/ablations.smk"


if context.label_csv:

    include: "workflow/rules/photo_evaluation.smk"


# Where `methods` leaves out the model, nothing is labelled with it.
LABELS = not settings.trains or METHODS.includes_any(settings.method)
EVALUATIONS = [
    *(rules.compare_ablations.output if settings.ablations else []),
    *(rules.write_evaluation.output if settings.trains else []),
    *(rules.save_model.output if settings.trains and LABELS else []),
    *(rules.evaluate_photos.output if context.label_csv and LABELS else []),
]


rule all:
    input:
        rules.annotate.input if LABELS else [],
        rules.gallery.input if settings.has_gallery and LABELS else [],
        rules.curate.input if settings.crawls else [],
        EVALUATIONS,
    message:
        "Done"


if EVALUATIONS:

    rule evaluate:
        input:
            rules.curate.input if settings.crawls else [],
            EVALUATIONS,


onstart:
    hooks.handle_start()


onsuccess:
    hooks.handle_success()


onerror:
    hooks.handle_error()
