# A stage's worker processes import this file again, under another name.
if __name__ == "__main__":
    from albumevents.workflow.job import run_stage_job

    run_stage_job(snakemake)
