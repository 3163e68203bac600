from pathlib import Path

from albumevents.research.flickr.crawl import rebuild_candidates
from albumevents.research.flickr.records import read_manifest, write_candidates
from albumevents.research.flickr.review import Decision
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.workflow.job import run_job

with run_job(snakemake, needs_credentials=True) as job:
    params, output = job.params, snakemake.output
    crawl_dir, settings = (
        Path(params.crawl_dir),
        FlickrSettings(**params.rules, **snakemake.config["pace"]),
    )
    decisions = {key: Decision(*fields) for key, fields in params.decisions.items()}
    entries = read_manifest(settings.manifest)
    albums = rebuild_candidates(
        crawl_dir, settings, entries, decisions, vanished_path=Path(output.vanished)
    )
    write_candidates(albums, crawl_dir, output.candidates, output.file_manifest)
