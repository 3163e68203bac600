"""The table of labelling stages. Snakemake, `label_photos` and the server all run these functions.

To add a stage, write its function, define its outputs in `artifacts.py`, and add it to `STAGES`.
A function imports what it computes with when it is called: planning and the other jobs then skip
those imports, and the stage's fingerprint follows exactly the modules that it needs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from albumevents.pipeline.artifacts import (
    ALBUMS_TABLE,
    ALL_GROUPED,
    ALL_PHOTO_LABELS,
    BACKBONE,
    CATALOG,
    CATALOG_RECORD,
    CORRECTIONS,
    CUE_FEATURES,
    EVENTS,
    FEATURES,
    FITTED_SAME_LABEL,
    GALLERY_FILES,
    GALLERY_PAGE,
    GALLERY_RECORD,
    GALLERY_SUMMARY,
    GROUPED,
    HIDDEN,
    IMPORTANCE,
    LIMIT_SUMMARY,
    LINKS,
    LOCATED,
    MODEL_NETWORKS,
    MORE_FEATURES,
    NETWORK_FEATURES,
    NETWORKS,
    NEWEST,
    PHOTO_LABELS,
    PHOTOS_TABLE,
    PROMPTS,
    SAME_LABEL,
    SAMPLE,
    SCORES,
    SEED_SVMS,
    SHARD_FEATURES,
    SKIPPED,
    SOURCE,
    SPLITS,
    TABLE_FILES,
    TABLES_SUMMARY,
    TRAINED_MODEL,
    TRUTH,
    UNSAMPLED,
    Artifact,
    Artifacts,
    Condition,
    get_hashes,
    get_more_feature_kinds,
    has_limit,
    is_quick,
)
from albumevents.pipeline.context import RunContext
from albumevents.storage import layout

if TYPE_CHECKING:
    import pyarrow as pa

    from albumevents.grouping.group import Grouping, GroupingResult
    from albumevents.outputs.tables import Labels
    from albumevents.recognition.album_text import AlbumText
    from albumevents.recognition.recognise import AlbumClassifier


@dataclass(frozen=True)
class Scheduling:
    """The parameters with which Snakemake schedules a stage's job."""

    resource_class: str
    """A key of `RESOURCE_FORMULAS` in `workflow/resources.py`."""
    threads: int | None = 1
    """The job's thread count: None for all cores, and 0 to run beside a job that uses all."""
    group: str | None = None
    """The job group. On a cluster, the jobs of a group are submitted as one."""
    uses_gpu: bool = False
    is_local: bool = False
    """True if the job runs on the submitting host of a cluster."""
    priority: int = 0


@dataclass(frozen=True)
class Stage:
    name: str
    """The name of the stage and of its Snakemake rule."""
    function: Callable[[RunContext, Artifacts], None]
    message: str
    scheduling: Scheduling
    inputs: tuple[Artifact[Any], ...] = ()
    outputs: tuple[Artifact[Any], ...] = ()
    setting_keys: tuple[str, ...] = ()
    """The attributes of `Settings` whose change reruns the stage."""
    runtime_keys: tuple[str, ...] = ()
    """The attributes of `Settings` that the function reads, and whose change reruns nothing."""
    context_keys: tuple[str, ...] = ()
    """The dotted attributes of `RunContext` whose change reruns the stage."""
    data_directory: str | None = None
    """A directory of this package whose files are part of the stage's code."""
    condition: Condition = lambda _: True
    """Whether a run has this stage."""
    per_album: bool = False
    """True if an album's outputs do not depend on other albums, so that a subset can be updated."""
    needs_photos: bool = False
    """True if a data set of embeddings cannot run it."""
    replaces: str | None = None
    """The stage whose outputs and completion marker this one writes instead."""


def _run_scan_photos(context: RunContext, artifacts: Artifacts) -> None:
    """Hash and date each photo that is new or has changed."""
    from albumevents.library.catalog.scan import scan_dataset, scan_directory
    from albumevents.library.datasets.layouts import read_dataset

    cache, threads = context.results / layout.SCAN_CACHE, context.threads
    if not context.dataset_source:
        exclude = context.settings.exclude
        scan = scan_directory(context.root, cache=cache, exclude=exclude, threads=threads)
        scanned_digest = scan.library_digest
    else:
        dataset = read_dataset(**context.dataset_source)
        scan = scan_dataset(dataset, cache=cache, threads=threads)
        scanned_digest = dataset.compute_photos_digest()
    # If a file moved after planning and then moves back, the next run would see no change.
    has_changed = context.digests.photos not in (None, scanned_digest)
    artifacts.is_provisional = scan.has_transient_errors or has_changed
    artifacts.put(CATALOG, scan.catalog)
    artifacts.put(SKIPPED, scan.skipped)


def _run_fetch_network(context: RunContext, artifacts: Artifacts) -> None:
    """Find or download the pretrained networks, and record their revisions."""
    from albumevents.features.fetch import fetch_backbone

    networks = {
        role: fetch_backbone(request["name"], request["revision"], setting=request["setting"])
        for role, request in context.networks.items()
    }
    artifacts.put(NETWORKS, networks)


def _run_find_corrections(context: RunContext, artifacts: Artifacts) -> None:
    """Find the photo that each correction refers to."""
    from albumevents.corrections.locate import locate_corrections
    from albumevents.corrections.sheet import compute_corrections_digest
    from albumevents.corrections.state import CATALOG_COLUMNS
    from albumevents.storage.files import compute_digest

    csv_path = context.settings.corrections_csv
    planned_digest, initial_digest = (
        context.digests.corrections or compute_digest([]),
        compute_corrections_digest(csv_path),
    )
    located = locate_corrections(
        csv_path,
        artifacts.get_columns(CATALOG, CATALOG_COLUMNS),
        root=context.root,
        state_path=context.results / layout.CORRECTION_STATE,
    )
    # If a row was added after planning and is then removed, the next run would see no change.
    artifacts.is_provisional = (
        not planned_digest == initial_digest == compute_corrections_digest(csv_path)
    )
    artifacts.put(LOCATED, located)


def _run_encode_prompts(context: RunContext, artifacts: Artifacts) -> None:
    """Encode the names and descriptions of events and scenes."""
    from albumevents.features.prompts import encode_prompts
    from albumevents.photo_labels.texts import list_text_prompts

    backbone, texts = artifacts.get(BACKBONE)["backbone"], list_text_prompts(context.texts)
    artifacts.put(PROMPTS, encode_prompts(backbone, texts, threads=context.threads))


GROUPING_KEYS = ("group_by", "min_album_photos", "limit")


def build_grouping(context: RunContext) -> "Grouping":
    """Return the grouping parameters. They come from the settings in `GROUPING_KEYS`."""
    from albumevents.grouping.group import Grouping

    settings = context.settings
    return Grouping(
        settings.group_by,
        settings.min_album_photos,
        settings.limit,
        regroups=context.is_library,
        state_path=context.results / layout.CORRECTION_STATE,
    )


def _run_choose_newest(context: RunContext, artifacts: Artifacts) -> None:
    """Under `limit`, select the albums to label before any feature is extracted."""
    newest_photos = build_grouping(context).select_photos(
        artifacts.get(CATALOG), artifacts.get(LOCATED)
    )
    artifacts.put(NEWEST, newest_photos)


def _get_rows_to_label(artifacts: Artifacts, columns: list[str] | None) -> "pa.Table":
    source = NEWEST if artifacts.has(NEWEST) else CATALOG
    return artifacts.get_columns(source, columns, in_chunks=True)


EXTRACTION_COLUMNS = ["path", "photo_hash", "copy_of", "hidden"]


def _run_extract_features(context: RunContext, artifacts: Artifacts) -> None:
    """Add the features that the store lacks. The store is no output: Snakemake deletes those."""
    from albumevents.features.catalog_encoding import encode_photos
    from albumevents.features.dataset_embeddings import import_dataset_embeddings
    from albumevents.recognition.encoding_order import EncodingOrder

    settings, networks = context.settings, artifacts.get(BACKBONE)
    rows = _get_rows_to_label(artifacts, EXTRACTION_COLUMNS)

    def find_order() -> EncodingOrder:
        catalog = _get_rows_to_label(artifacts, None)
        return EncodingOrder.from_catalog(catalog, settings.group_by, settings.min_album_photos)

    # The order matters only where one job encodes a whole photo directory.
    is_ordered = context.is_library and not settings.limit and settings.shards == 1
    if context.embeddings:
        extraction = import_dataset_embeddings(
            rows, context.embeddings, networks["backbone"], store=context.store
        )
    else:
        extraction = encode_photos(
            rows,
            networks,
            root=context.root,
            cues=settings.stored_cues,
            thumbnails=context.stores_thumbnails,
            shard=context.shard_index,
            shards=settings.shards,
            find_order=find_order if is_ordered else None,
            store=context.store,
            threads=context.threads,
            device=settings.device,
            batch_size=settings.batch_size,
            scan_cache=context.results / layout.SCAN_CACHE,
        )
    artifacts.is_provisional = extraction.has_transient_failures
    artifacts.put(FEATURES, extraction)


def _run_gather_features(context: RunContext, artifacts: Artifacts) -> None:
    """Merge the outputs of the extraction jobs."""
    extraction = artifacts.get(SHARD_FEATURES)
    artifacts.is_provisional = extraction.has_transient_failures
    artifacts.put(FEATURES, extraction)


def _run_sample_features(context: RunContext, artifacts: Artifacts) -> None:
    """Encode a few photos of each album, and more while its event is uncertain."""
    import pyarrow as pa

    from albumevents.recognition.sampling import sample_features

    settings = context.settings
    extraction, sample = sample_features(
        artifacts.get(CATALOG),
        artifacts.get(LOCATED),
        artifacts.get(NETWORKS),
        artifacts.get(PROMPTS),
        root=context.root,
        grouping=build_grouping(context),
        cues=settings.stored_cues,
        thumbnails=context.stores_thumbnails,
        vocabulary=context.texts["events"],
        background=context.texts["no_event"],
        details=context.event_details,
        read_words=context.reads_album_text,
        root_name=context.root_name,
        min_evidence=settings.min_evidence,
        store=context.store,
        threads=context.threads,
        device=settings.device,
        batch_size=settings.batch_size,
    )
    artifacts.is_provisional = extraction.has_transient_failures
    artifacts.put(FEATURES, extraction)
    artifacts.put(SAMPLE, pa.table({"photo_hash": pa.array(sample, pa.string())}))


def _run_extract_more_features(context: RunContext, artifacts: Artifacts) -> None:
    """Add the features of further networks, and the colour and SIFT features that are missing."""
    from albumevents.features.catalog_encoding import encode_additional_features

    settings = context.settings
    extraction = encode_additional_features(
        _get_rows_to_label(artifacts, EXTRACTION_COLUMNS),
        artifacts.get_optional(NETWORKS) or {},
        failed=artifacts.get(FEATURES).failures,
        root=context.root,
        cues=settings.stored_cues,
        store=context.store,
        threads=context.threads,
        device=settings.device,
        batch_size=settings.batch_size,
        scan_cache=context.results / layout.SCAN_CACHE,
    )
    artifacts.put(MORE_FEATURES, extraction)


def prepare_grouping(
    context: RunContext, artifacts: Artifacts, located: "pa.Table"
) -> "GroupingResult":
    """Run the part of `group_photos` that an incremental update reuses across corrections."""
    from albumevents.grouping.group import GroupingResult

    catalog = artifacts.get(CATALOG)
    return GroupingResult.from_catalog(
        catalog,
        artifacts.get(NEWEST) if artifacts.has(NEWEST) else catalog,
        located,
        artifacts.get(BACKBONE)["backbone"],
        failed=artifacts.get(FEATURES).failures,
        sample=get_hashes(artifacts, SAMPLE),
        grouping=build_grouping(context),
        root=context.root,
        store=context.store,
    )


def _run_group_photos(context: RunContext, artifacts: Artifacts) -> None:
    """Assign each photo to an album, or to none."""
    from albumevents.features.store import FeatureStore
    from albumevents.grouping.group import estimate_remaining_work, group_photos

    catalog, extraction = artifacts.get(CATALOG), artifacts.get(FEATURES)
    backbone = artifacts.get(BACKBONE)["backbone"]
    grouped = group_photos(
        catalog,
        artifacts.get_columns(NEWEST, ["photo_hash"]) if artifacts.has(NEWEST) else catalog,
        artifacts.get(LOCATED),
        backbone,
        failed=extraction.failures,
        sample=get_hashes(artifacts, SAMPLE),
        grouping=build_grouping(context),
        root=context.root,
        store=context.store,
    )
    artifacts.put(CORRECTIONS, grouped.corrections)
    artifacts.put(HIDDEN, grouped.hidden)
    artifacts.put(GROUPED, grouped.encoded)
    artifacts.put(UNSAMPLED, grouped.unsampled)
    if context.settings.limit:
        embeddings = FeatureStore(context.store, backbone.image_space)
        estimate = estimate_remaining_work(
            catalog, grouped, extraction=extraction, embeddings=embeddings
        )
        artifacts.put(LIMIT_SUMMARY, estimate)


def build_album_classifier(context: RunContext, artifacts: Artifacts) -> "AlbumClassifier":
    """Return the classifier of `recognise_albums`, before it has scored any album."""
    from albumevents.recognition.recognise import AlbumClassifier, load_recogniser

    texts, backbone = context.texts, artifacts.get(BACKBONE)["backbone"]
    recogniser = load_recogniser(
        context.model, texts["events"], texts["no_event"], artifacts.get(PROMPTS), backbone
    )
    min_evidence = context.settings.min_evidence
    return AlbumClassifier(recogniser, context.event_details, backbone, context.store, min_evidence)


def get_album_texts(
    context: RunContext, grouped: "pa.Table", corrections: "pa.Table"
) -> "dict[str, AlbumText]":
    """Return the owner's text for each album of `grouped`, if recognition may read it."""
    from albumevents.recognition.recognise import collect_album_texts

    if not context.reads_album_text:
        return {}
    return collect_album_texts(grouped, corrections, context.root_name)


def _run_recognise_albums(context: RunContext, artifacts: Artifacts) -> None:
    """Give each album an event and highlights, and each photo an importance."""
    from albumevents.recognition.album_index import AlbumIndex

    grouped, corrections = artifacts.get(GROUPED), artifacts.get(CORRECTIONS)
    events, importance = build_album_classifier(context, artifacts).classify(
        AlbumIndex.from_catalog(grouped),
        get_album_texts(context, grouped, corrections),
        corrections,
    )
    artifacts.put(EVENTS, events)
    artifacts.put(IMPORTANCE, importance)


def _run_match_photo_labels(context: RunContext, artifacts: Artifacts) -> None:
    """Find the labelled photos, and hold some albums out for evaluation."""
    from albumevents.photo_labels.truth import match_labels

    assert context.label_csv
    truth = match_labels(
        context.label_csv,
        artifacts.get(GROUPED),
        artifacts.get_optional(SPLITS),
        root=context.root,
        is_dataset=context.label_csv == context.settings.dataset,
        seed=context.settings.seed,
    )
    artifacts.put(TRUTH, truth)


def _run_train_seed_svms(context: RunContext, artifacts: Artifacts) -> None:
    """Train the seed classifiers on the examples, or on the training part of the photo labels."""
    from albumevents.photo_labels.seed_svms import train_seed_svms

    svms = train_seed_svms(
        context.settings.examples,
        artifacts.get_optional(TRUTH),
        artifacts.get(BACKBONE)["backbone"],
        store=context.store,
        cache=context.results / layout.EXAMPLES_CACHE,
        threads=context.threads,
        device=context.settings.device,
    )
    artifacts.put(SEED_SVMS, svms)


def _run_link_photos(context: RunContext, artifacts: Artifacts) -> None:
    """Select the pairs of photos to compare, and measure each cue on them."""
    from albumevents.photo_labels.links import link_photos

    links = link_photos(
        artifacts.get(GROUPED),
        artifacts.get(BACKBONE)["backbone"],
        store=context.store,
        cues=context.settings.cues,
        neighbours=context.settings.neighbours,
    )
    artifacts.put(LINKS, links)


def _run_score_photos(context: RunContext, artifacts: Artifacts) -> None:
    """Score each photo by itself, for events and for scenes."""
    from albumevents.photo_labels.classifiers import score_photos

    scores = score_photos(
        artifacts.get(GROUPED),
        artifacts.get(PROMPTS),
        artifacts.get(BACKBONE)["backbone"],
        artifacts.get_optional(SEED_SVMS) or {},
        texts=context.texts,
        model=context.model,
        store=context.store,
    )
    artifacts.put(SCORES, scores)


def _run_propagate_labels(context: RunContext, artifacts: Artifacts) -> None:
    """Select the seeds, fit the same-label models, and propagate the labels."""
    from albumevents.photo_labels.annotate import propagate_labels

    labels, models = propagate_labels(
        artifacts.get(GROUPED),
        artifacts.get(LINKS),
        artifacts.get(SCORES),
        artifacts.get(CORRECTIONS),
        artifacts.get(EVENTS),
        artifacts.get_optional(TRUTH),
        propagation=context.settings.propagation,
        min_evidence=context.settings.min_evidence,
        same_label=artifacts.get_optional(FITTED_SAME_LABEL),
    )
    artifacts.put(PHOTO_LABELS, labels)
    artifacts.put(SAME_LABEL, models)


def _run_infer_labels(context: RunContext, artifacts: Artifacts) -> None:
    """In quick mode, label the photos that were not encoded."""
    from albumevents.photo_labels.inference import append_inferred_labels

    grouped, labels = append_inferred_labels(
        artifacts.get(GROUPED), artifacts.get(PHOTO_LABELS), artifacts.get(UNSAMPLED)
    )
    artifacts.put(ALL_GROUPED, grouped)
    artifacts.put(ALL_PHOTO_LABELS, labels)


def get_labelled_photos(artifacts: Artifacts) -> "tuple[pa.Table, pa.Table]":
    """Return the grouped photos and their labels, including those that quick mode inferred."""
    if artifacts.has(ALL_GROUPED):
        return artifacts.get(ALL_GROUPED), artifacts.get(ALL_PHOTO_LABELS)
    return artifacts.get(GROUPED), artifacts.get(PHOTO_LABELS)


def assemble_labels(artifacts: Artifacts, catalog: "pa.Table") -> "Labels":
    """Build the tables of albums, photos and skipped files from the inputs of `export_tables`."""
    from albumevents.outputs.tables import Labels

    grouped, labels = get_labelled_photos(artifacts)
    return Labels.assemble(
        catalog=catalog,
        skipped=artifacts.get(SKIPPED),
        failures=artifacts.get(FEATURES).failure_reasons,
        grouped=grouped,
        labels=labels,
        events=artifacts.get(EVENTS),
        importance=artifacts.get(IMPORTANCE),
        corrections=artifacts.get(CORRECTIONS),
        hidden=artifacts.get(HIDDEN),
    )


def _run_export_tables(context: RunContext, artifacts: Artifacts) -> None:
    """Write the tables that users read, and the snapshot that the server starts from."""
    from albumevents.outputs.summary import find_new_albums, format_summary
    from albumevents.outputs.table_files import write_tables
    from albumevents.pipeline.snapshot import (
        RunSnapshot,
        compute_tables_fingerprint,
        digest_snapshot,
        mark_tables_current,
    )

    results, is_demo = context.results, context.settings.is_demo
    catalog, corrections = artifacts.get(CATALOG), artifacts.get(CORRECTIONS)
    labels = assemble_labels(artifacts, catalog)
    # This must run before that file is replaced.
    added_albums = find_new_albums(labels, results / layout.PHOTOS)
    backbone = artifacts.get(MODEL_NETWORKS)["backbone"]
    write_tables(labels, corrections, results, root=context.root, backbone=backbone)
    RunSnapshot.from_artifacts(context, artifacts, catalog).save()
    mark_tables_current(results, compute_tables_fingerprint(digest_snapshot(results), corrections))
    summary = format_summary(labels, corrections, results, synthetic=is_demo, new=added_albums)
    artifacts.put(TABLES_SUMMARY, summary)


def _run_build_gallery(context: RunContext, artifacts: Artifacts) -> None:
    """Write the page. Its thumbnails are no output, so that a rerun keeps them."""
    from albumevents.outputs.gallery.build import Library, build_gallery

    library = Library(
        root=context.root,
        photos=artifacts.get(PHOTOS_TABLE),
        albums=artifacts.get(ALBUMS_TABLE),
        corrections=artifacts.get(CORRECTIONS),
        synthetic=context.settings.is_demo,
    )
    page = context.results / layout.GALLERY_PAGE
    gallery = build_gallery(library, page.parent, store=context.store, threads=context.threads)
    artifacts.is_provisional = not gallery.complete
    artifacts.put(GALLERY_FILES, gallery.files)
    artifacts.put(GALLERY_SUMMARY, f"Open the gallery: {page.as_uri()}\n")


def _run_sidecars(context: RunContext, artifacts: Artifacts) -> None:
    """Write, preview or remove our tags. With no output, it runs whenever it is requested."""
    from albumevents.outputs.sidecars.actions import update_sidecars

    settings, results = context.settings, context.results
    update_sidecars(
        {"photos": str(results / layout.PHOTOS), "albums": str(results / layout.ALBUMS)},
        results / layout.SIDECAR_REPORT,
        photos=str(settings.photos) if settings.photos else None,
        exclude=settings.exclude,
        sidecar_action=settings.sidecar_action,
        sidecar_min_confidence=settings.sidecar_min_confidence,
    )


def _writes_tags(context: RunContext) -> bool:
    return context.is_library and context.settings.sidecar_action != "remove"


ROWS_TO_LABEL = (CATALOG.when(lambda run: not has_limit(run)), NEWEST)
RECOGNITION_KEYS = ("event_texts", "event_details", "reads_album_text", "root_name")
EXTRACTION = Scheduling("extraction", threads=None, uses_gpu=True)
LABELLING = Scheduling("labelling", group="analyse")

# In execution order.
STAGE_TABLE = (
    Stage(
        "scan_photos",
        _run_scan_photos,
        "Cataloguing the photos",
        Scheduling("scanning", threads=8, group="prepare"),
        inputs=(SOURCE,),
        outputs=(CATALOG, CATALOG_RECORD, SKIPPED),
        setting_keys=("photos", "exclude"),
        context_keys=("dataset_source", "digests.photos", "reader_groups"),
    ),
    Stage(
        "find_corrections",
        _run_find_corrections,
        "Reading the corrections",
        Scheduling("brief", threads=0, is_local=True),
        inputs=(CATALOG,),
        outputs=(LOCATED,),
        setting_keys=("corrections_csv",),
        context_keys=("digests.corrections",),
    ),
    Stage(
        "fetch_network",
        _run_fetch_network,
        "Finding the {wildcards.role} network",
        Scheduling("brief", threads=0, is_local=True),
        outputs=(NETWORKS,),
        context_keys=("networks",),
    ),
    Stage(
        "encode_prompts",
        _run_encode_prompts,
        "Reading the event descriptions",
        Scheduling("text", threads=None, priority=1),
        inputs=(BACKBONE,),
        outputs=(PROMPTS,),
        context_keys=("texts",),
    ),
    Stage(
        "choose_newest",
        _run_choose_newest,
        "Choosing the newest albums",
        Scheduling("labelling"),
        inputs=(CATALOG, LOCATED),
        outputs=(NEWEST,),
        setting_keys=GROUPING_KEYS,
        context_keys=("is_library",),
        condition=has_limit,
    ),
    Stage(
        "extract_features",
        _run_extract_features,
        "Extracting features",
        EXTRACTION,
        inputs=(*ROWS_TO_LABEL, BACKBONE),
        outputs=(FEATURES,),
        runtime_keys=(*GROUPING_KEYS, "stored_cues", "shards", "device", "batch_size"),
        context_keys=("store", "digests.photos"),
        condition=lambda run: not is_quick(run),
    ),
    Stage(
        "gather_features",
        _run_gather_features,
        "Gathering the shards",
        Scheduling("brief", is_local=True),
        inputs=(SHARD_FEATURES,),
        outputs=(FEATURES,),
        condition=lambda run: run.settings.shards > 1,
        replaces="extract_features",
    ),
    Stage(
        "sample_features",
        _run_sample_features,
        "Extracting the features of a sample",
        EXTRACTION,
        inputs=(CATALOG, LOCATED, NETWORKS, PROMPTS),
        outputs=(FEATURES, SAMPLE),
        setting_keys=(*GROUPING_KEYS, "stored_cues", "min_evidence"),
        runtime_keys=("device", "batch_size"),
        context_keys=(*RECOGNITION_KEYS, "store", "digests.photos"),
        condition=is_quick,
        replaces="extract_features",
    ),
    Stage(
        "extract_more_features",
        _run_extract_more_features,
        "Extracting more features: {wildcards.kind}",
        EXTRACTION,
        inputs=(*ROWS_TO_LABEL, FEATURES, NETWORKS),
        outputs=(MORE_FEATURES,),
        setting_keys=("stored_cues",),
        runtime_keys=("device", "batch_size"),
        condition=lambda run: any(map(get_more_feature_kinds, (run, *run.ablations.values()))),
    ),
    Stage(
        "group_photos",
        _run_group_photos,
        "Finding the albums",
        LABELLING,
        inputs=(CATALOG, NEWEST, LOCATED, BACKBONE, FEATURES, SAMPLE),
        outputs=(GROUPED, CORRECTIONS, HIDDEN, UNSAMPLED, LIMIT_SUMMARY),
        setting_keys=GROUPING_KEYS,
        context_keys=("is_library",),
    ),
    Stage(
        "recognise_albums",
        _run_recognise_albums,
        "Recognising events",
        Scheduling("recognising", group="analyse"),
        inputs=(
            *(GROUPED, CORRECTIONS, BACKBONE, FEATURES, PROMPTS, TRAINED_MODEL),
            NETWORK_FEATURES.when(lambda run: run.settings.model),
        ),
        outputs=(EVENTS, IMPORTANCE),
        setting_keys=("min_evidence",),
        context_keys=(*RECOGNITION_KEYS, "model", "digests.model"),
    ),
    Stage(
        "match_photo_labels",
        _run_match_photo_labels,
        "Reading the photo labels",
        LABELLING,
        inputs=(GROUPED, SPLITS),
        outputs=(TRUTH,),
        setting_keys=("seed", "dataset"),
        context_keys=("label_csv", "digests.photo_labels"),
        condition=lambda run: run.label_csv,
    ),
    Stage(
        "train_seed_svms",
        _run_train_seed_svms,
        "Training the seed classifiers",
        Scheduling("extraction", threads=None, group="analyse", uses_gpu=True),
        inputs=(BACKBONE, FEATURES, TRUTH.when(lambda run: run.settings.seeds == "svm")),
        outputs=(SEED_SVMS,),
        setting_keys=("examples",),
        runtime_keys=("device",),
        context_keys=("digests.examples",),
        condition=lambda run: run.trains_seed_svms,
    ),
    Stage(
        "link_photos",
        _run_link_photos,
        "Comparing the photos",
        Scheduling("comparing", group="analyse"),
        inputs=(GROUPED, BACKBONE, FEATURES, CUE_FEATURES),
        outputs=(LINKS,),
        setting_keys=("cues", "neighbours"),
        per_album=True,
    ),
    Stage(
        "score_photos",
        _run_score_photos,
        "Scoring each photo",
        LABELLING,
        inputs=(GROUPED, BACKBONE, FEATURES, PROMPTS, TRAINED_MODEL, SEED_SVMS),
        outputs=(SCORES,),
        context_keys=("texts", "model", "digests.model"),
        per_album=True,
    ),
    Stage(
        "propagate_labels",
        _run_propagate_labels,
        "Labelling each photo",
        LABELLING,
        inputs=(GROUPED, LINKS, SCORES, CORRECTIONS, EVENTS, TRUTH, FITTED_SAME_LABEL),
        outputs=(PHOTO_LABELS, SAME_LABEL),
        setting_keys=("propagation", "min_evidence"),
        per_album=True,
    ),
    Stage(
        "infer_labels",
        _run_infer_labels,
        "Inferring the other photos' labels",
        LABELLING,
        inputs=(GROUPED, PHOTO_LABELS, UNSAMPLED),
        outputs=(ALL_GROUPED, ALL_PHOTO_LABELS),
        condition=is_quick,
        per_album=True,
    ),
    Stage(
        "export_tables",
        _run_export_tables,
        "Writing the tables",
        LABELLING,
        inputs=(
            *(CATALOG, SKIPPED, MODEL_NETWORKS, SPLITS, FEATURES, NEWEST, SAMPLE),
            *(GROUPED, CORRECTIONS, HIDDEN, EVENTS, IMPORTANCE),
            *(PHOTO_LABELS, SAME_LABEL, SEED_SVMS, ALL_GROUPED, ALL_PHOTO_LABELS),
        ),
        outputs=(PHOTOS_TABLE, ALBUMS_TABLE, *TABLE_FILES, TABLES_SUMMARY),
        setting_keys=("is_demo", "corrections_csv"),
        context_keys=("results", "root", "store", "reader_groups", "snapshot_schema"),
    ),
    Stage(
        "build_gallery",
        _run_build_gallery,
        "Building the gallery",
        Scheduling("gallery", threads=None, group="analyse"),
        # The catalog and the networks are for its record.
        inputs=(PHOTOS_TABLE, ALBUMS_TABLE, CORRECTIONS, CATALOG, MODEL_NETWORKS),
        outputs=(GALLERY_PAGE, GALLERY_RECORD, GALLERY_FILES, GALLERY_SUMMARY),
        setting_keys=("is_demo",),
        data_directory="outputs/gallery/page",
        needs_photos=True,
    ),
    Stage(
        "sidecars",
        _run_sidecars,
        "Going through the sidecars",
        Scheduling("scanning", is_local=True),  # Its report is for the terminal.
        inputs=tuple(
            artifact.when(_writes_tags)
            for artifact in (PHOTOS_TABLE, ALBUMS_TABLE, *TABLE_FILES, GALLERY_PAGE, GALLERY_FILES)
            if artifact.name != "record"
        ),
        setting_keys=("photos", "exclude", "sidecar_action", "sidecar_min_confidence"),
    ),
)
STAGES = {stage.name: stage for stage in STAGE_TABLE}
