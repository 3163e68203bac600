from albumevents.features.backbone import load_networks
from albumevents.research.evaluation.experiment import load_experiments
from albumevents.research.evaluation.report import add_source_columns, describe_feature_sources
from albumevents.research.evaluation.tables import build_score_tables
from albumevents.research.methods import Methods
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    methods = Methods(params.settings["methods"], params.settings["method"])
    sources = describe_feature_sources(params.settings, load_networks(inputs.networks), methods)
    for name, table in build_score_tables(load_experiments(inputs, params.seeds, methods)).items():
        table_with_sources = add_source_columns(table, sources, data=params.data, run=params.run)
        table_with_sources.to_parquet(snakemake.output[name])
