"""The names under `results` that both the rules and the package need."""

RECORD = "provenance.json"
CATALOG, CATALOG_RECORD = "catalog.parquet", f"catalog.{RECORD}"
ALBUMS_CSV, PHOTOS_CSV, SKIPPED_CSV = RESULT_CSV_FILES = ("albums.csv", "photos.csv", "skipped.csv")
PHOTOS = "photos.parquet"
SIDECAR_REPORT, IMMICH = "sidecars.csv", "immich.sqlite"
CORRECTIONS, CORRECTION_STATE = "corrections.csv", "corrections.found.json"
CORRECTIONS_HISTORY = "corrections_history"
SAVED_SETTINGS = "saved_settings.json"

GALLERY, MODEL, EVALUATION, CURATION = "gallery", "model", "evaluation", "curation"
ABLATIONS = "ablations"
PHOTO_EVALUATION = f"{EVALUATION}/photos"
CORRECTED, EDITED, TRAINING, LOGS, WORK = "corrected", "edited", "training", "logs", "work"
DEMO, STORE, EMBEDDINGS = "demo", "features", "embeddings"
GALLERY_PAGE = f"{GALLERY}/index.html"
CRAWLED_CSV = f"{CURATION}/{ALBUMS_CSV}"
# The paths that any run may write. Only a crawl writes to `CURATION`.
RESERVED_DIRECTORIES = (
    WORK,
    LOGS,
    TRAINING,
    EVALUATION,
    MODEL,
    CORRECTED,
    EDITED,
    GALLERY,
    ABLATIONS,
    ".snakemake",
)
# Each result's record, with a file that every such result has.
RECORDS = {
    CATALOG_RECORD: CATALOG,
    RECORD: PHOTOS,
    f"{GALLERY}/{RECORD}": GALLERY_PAGE,
    f"{MODEL}/{RECORD}": f"{MODEL}/model.json",
    f"{EVALUATION}/{RECORD}": f"{EVALUATION}/methods.csv",
    f"{PHOTO_EVALUATION}/{RECORD}": f"{PHOTO_EVALUATION}/methods.csv",
    f"{ABLATIONS}/{RECORD}": f"{ABLATIONS}/methods.csv",
    f"{CURATION}/{RECORD}": f"{CURATION}/manifest.json",
}

ALBUMS = f"{WORK}/albums.parquet"
CORRECTIONS_LOCK = f"{WORK}/corrections.lock"
DRAWINGS = f"{WORK}/drawings"
DRIVES = f"{WORK}/drives.json"
EXAMPLES_CACHE = f"{WORK}/annotation/scan_cache"
FAILURES = f"{WORK}/failures"
IMMICH_LOCK = f"{WORK}/immich.lock"
LOCK = f"{WORK}/run.lock"
RUNNING_LOCK = f"{WORK}/running.lock"
WRITING_LOCK = f"{WORK}/writing.lock"
MARKERS = f"{WORK}/done"
NETWORKS = f"{WORK}/networks"
PARAMS = f"{WORK}/params"
PROGRESS = f"{WORK}/progress.json"
SCAN_CACHE = f"{WORK}/scan_cache"
SECRET = f"{WORK}/secret"
SKIPPED_IN_SCAN = f"{WORK}/skipped_in_scan.parquet"
SNAPSHOT = f"{WORK}/basis.safetensors"
SUMMARIES = f"{WORK}/summaries"
TABLES_MARKER = f"{MARKERS}/tables"
