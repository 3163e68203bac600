import json
from pathlib import Path

from albumevents.research.flickr import dataset
from albumevents.research.flickr.records import read_candidates, write_manifest
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.workflow.job import run_job

with run_job(snakemake) as job:
    inputs, params = snakemake.input, job.params
    output = {name: Path(path) for name, path in snakemake.output.items()}
    crawl_dir, settings = Path(params.crawl_dir), FlickrSettings(**params.rules)
    candidates = read_candidates(inputs.candidates)
    albums, drops = dataset.balance_albums(candidates, settings, **params.settings)
    event_counts = list(dataset.count_by_event(params.target_counts, candidates, albums))

    dataset.write_albums_csv(albums, crawl_dir, output["sheet"])
    licences = json.loads(Path(inputs.licences).read_bytes())
    dataset.write_attribution(albums, licences, crawl_dir, output["attribution"])
    dataset.write_drops(Path(inputs.dropped), drops, output["dropped"])
    dataset.write_event_counts(event_counts, output["events"])
    write_manifest(albums, output["manifest"])
    output["summary"].write_text(
        dataset.summarize_dataset(event_counts, settings, output["sheet"]), "utf-8"
    )
