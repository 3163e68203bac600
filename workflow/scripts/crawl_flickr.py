from pathlib import Path

from albumevents.research.flickr.crawl import crawl_candidates
from albumevents.research.flickr.records import write_candidates
from albumevents.research.flickr.review import Decision
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.workflow.job import run_job

with run_job(snakemake, needs_credentials=True) as job:
    params, output = job.params, snakemake.output
    crawl_dir = Path(params.crawl_dir)
    decisions = {key: Decision(*fields) for key, fields in params.decisions.items()}
    candidates = crawl_candidates(
        crawl_dir,
        FlickrSettings(**params.rules, **snakemake.config["pace"]),
        params.topics,
        decisions,
        dropped_path=Path(output.dropped),
        census_path=Path(output.census),
    )
    write_candidates(candidates, crawl_dir, output.candidates, output.file_manifest)
