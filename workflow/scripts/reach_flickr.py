from pathlib import Path

from albumevents.research.flickr.crawl import fetch_licences
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.storage.files import write_json
from albumevents.workflow.job import run_job

with run_job(snakemake, needs_credentials=True) as job:
    params = job.params
    licences = fetch_licences(
        Path(params.crawl_dir), FlickrSettings(**params.rules, **snakemake.config["pace"])
    )
    write_json(licences, Path(snakemake.output.licences))
