from pathlib import Path

from albumevents.features.backbone import Backbone
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.flickr.contact_sheet import (
    flag_albums,
    write_contact_sheet,
    write_review_rows,
)
from albumevents.research.flickr.records import read_candidates
from albumevents.workflow.job import run_job

# The extraction's worker processes import this file again, under another name.
if __name__ == "__main__":
    with run_job(snakemake) as job:
        inputs, params, output = snakemake.input, job.params, snakemake.output
        crawl_dir, candidates = Path(params.crawl_dir), read_candidates(inputs.candidates)
        flags = flag_albums(
            candidates,
            crawl_dir,
            Backbone.load(inputs.backbone),
            TextClassifier.load(inputs.prompts, inputs.backbone, **params.texts),
            store=job.store,
            threads=snakemake.threads,
            **params.settings,
            device=job.context.settings.device,
            batch_size=job.context.settings.batch_size,
        )
        write_contact_sheet(candidates, flags, crawl_dir, Path(output.contact_sheet))
        write_review_rows(candidates, flags, crawl_dir, Path(output.rows))
