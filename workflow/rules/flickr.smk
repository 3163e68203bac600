# The state, the photos and review.csv are in `crawl_dir`, and are no outputs: Snakemake deletes those.
CRAWL_DIR = str(settings.crawl_directory)
CRAWL_RULES = settings.flickr.model_dump(mode="json", exclude=REQUEST_TIMING_KEYS)
FLICKR_LICENCES = get_work_path("flickr/licences.json")
CANDIDATES = get_work_path("flickr/candidates.parquet")
DOWNLOADED = get_work_path("flickr/photos.receipt.json")
DROPPED = (
    get_result_path(layout.CURATION, "vanished.csv")
    if settings.flickr.manifest
    else get_work_path("flickr/dropped.csv")
)


rule reach_flickr:
    """Make one call, so that a bad key stops the run before any long job has begun."""
    input:
        params=plan_script_job("reach_flickr", crawl_dir=CRAWL_DIR, rules=CRAWL_RULES),
    output:
        licences=FLICKR_LICENCES,
        done=get_marker_path("reach_flickr"),
    log:
        get_log_path("reach_flickr"),
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("brief"),
    message:
        "Reaching Flickr"
    script:
        "../scripts/reach_flickr.py"


if settings.flickr.manifest:

    rule rebuild_from_manifest:
        """Fetch the albums that a manifest lists."""
        input:
            FLICKR_LICENCES,
            params=plan_script_job(
                "crawl_flickr",
                "rebuild_from_manifest",
                file_manifest=DOWNLOADED,
                crawl_dir=CRAWL_DIR,
                rules=CRAWL_RULES,
                listing=digest_local_files(settings.flickr.manifest),
                decisions=context.crawl["decisions"],
            ),
        output:
            candidates=CANDIDATES,
            file_manifest=DOWNLOADED,
            vanished=DROPPED,
            done=get_marker_path("crawl_flickr"),
        log:
            get_log_path("rebuild_from_manifest"),
        localrule: True
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            **estimator.get_resources("crawling"),
        message:
            "Rebuilding the data set from its manifest"
        script:
            "../scripts/rebuild_from_manifest.py"

else:

    rule crawl_flickr:
        """Traverse the contacts, filter the photosets, and download the candidates."""
        input:
            FLICKR_LICENCES,
            params=plan_script_job(
                "crawl_flickr",
                file_manifest=DOWNLOADED,
                crawl_dir=CRAWL_DIR,
                rules=CRAWL_RULES,
                topics=context.crawl["topics"],
                decisions=context.crawl["decisions"],
            ),
        output:
            candidates=CANDIDATES,
            file_manifest=DOWNLOADED,
            dropped=DROPPED,
            census=get_result_path(layout.CURATION, "census.csv"),
            done=get_marker_path("crawl_flickr"),
        log:
            get_log_path("crawl_flickr"),
        localrule: True
        conda:
            ENVIRONMENT
        threads: 1
        resources:
            **estimator.get_resources("crawling"),
        message:
            "Crawling Flickr"
        script:
            "../scripts/crawl_flickr.py"


rule balance_albums:
    """Choose and split the albums. It never sees the flags, so no model shapes the data set."""
    input:
        candidates=CANDIDATES,
        file_manifest=DOWNLOADED,
        dropped=DROPPED,
        licences=FLICKR_LICENCES,
        params=plan_script_job(
            "balance_albums",
            crawl_dir=CRAWL_DIR,
            rules=CRAWL_RULES,
            target_counts=context.crawl["target_counts"],
            settings=select_settings("seed"),
        ),
    output:
        sheet=update(CRAWLED_CSV),
        events=report(update(get_result_path(layout.CURATION, "events.csv")), category="Data set"),
        dropped=update(get_result_path(layout.CURATION, "dropped.csv")),
        attribution=update(get_result_path(layout.CURATION, "attribution.csv")),
        manifest=update(get_result_path(layout.CURATION, "manifest.json")),
        record=update(get_result_path(layout.CURATION, layout.RECORD)),
        summary=get_summary_path("balance_albums"),
        done=get_marker_path("balance_albums"),
    log:
        get_log_path("balance_albums"),
    group:
        estimator.get_group("prepare")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **estimator.get_resources("brief"),
    message:
        "Balancing and splitting the albums"
    script:
        "../scripts/balance_albums.py"


rule flag_albums:
    """Flag candidates whose photos do not match their event, and write the review files."""
    input:
        candidates=CANDIDATES,
        backbone=BACKBONE,
        prompts=EVENT_PROMPTS,
        params=plan_script_job(
            "flag_albums",
            crawl_dir=CRAWL_DIR,
            settings=select_settings("min_evidence"),
            texts=EVENT_TEXTS,
        ),
    output:
        contact_sheet=get_result_path(layout.CURATION, "contact_sheet.html"),
        rows=get_result_path(layout.CURATION, "candidates.csv"),
        done=get_marker_path("flag_albums"),
    log:
        get_log_path("flag_albums"),
    conda:
        ENVIRONMENT
    threads: workflow.cores
    resources:
        **estimator.get_resources("extraction", gpu=True),
    message:
        "Checking the pictures against the titles"
    script:
        "../scripts/flag_albums.py"


rule crawl:
    input:
        CANDIDATES,
        DOWNLOADED,
        DROPPED,
    message:
        "Crawled"


rule curate:
    input:
        rules.crawl.input,
        rules.balance_albums.output,
        rules.flag_albums.output,
    message:
        "Curated"
