"""Inspect a run's inputs and build its `RunContext`, so that invalid input stops the run early."""

import json
import os
import sys
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from albumevents.config import BACKBONE, KEYWORDS, PRESETS, Settings
from albumevents.errors import UserError
from albumevents.library.catalog.external_metadata import compute_library_digest
from albumevents.library.listing import PhotoFile, list_directory
from albumevents.photo_labels.texts import load_texts
from albumevents.pipeline.context import (
    DatasetSource,
    InputDigests,
    NetworkRequest,
    RunContext,
    to_json,
)
from albumevents.pipeline.drives import RequiredDirectories, validate_mount_points
from albumevents.pipeline.provenance import describe_run
from albumevents.pipeline.saved_settings import read_saved_settings
from albumevents.progress import replace_unprintable
from albumevents.recognition.models.model_card import ModelCard
from albumevents.recognition.vocabulary import (
    Vocabulary,
    describe_events,
    load_events,
    load_vocabulary,
)
from albumevents.requirements import validate_extras
from albumevents.storage import layout
from albumevents.storage.access import find_readers, restrict_results
from albumevents.storage.files import compute_digest, compute_file_hash
from albumevents.storage.records import read_record
from albumevents.storage.store_users import register_store_user

if TYPE_CHECKING:
    from albumevents.library.datasets.labelled import Dataset

PHOTOS_PER_CRAWLED_ALBUM = 100
SETTING_BY_ROLE = {"backbone": "backbone", "image": "image_feature", "scene": "scene_feature"}
DEFAULT_NETWORKS = {"backbone": BACKBONE, **KEYWORDS}


@dataclass(frozen=True)
class PhotoSource:
    """The result of inspecting a photo directory, a data set, a crawl or the demo."""

    root: Path
    events: Vocabulary
    dataset_source: DatasetSource | None = None
    digests: InputDigests = field(default_factory=InputDigests)
    paths: list[str] = field(default_factory=list)
    sidecar_paths: list[str] = field(default_factory=list)
    excluded_paths: list[str] = field(default_factory=list)
    dataset: "Dataset | None" = None
    crawl: dict[str, Any] | None = None
    estimated_count: int = 0


def build_run_context(settings: Settings) -> RunContext:
    """List and validate the inputs that `settings` name. Raises `UserError` for invalid input."""
    results, store = settings.output_directory, settings.store_directory
    crawl_directories = [settings.crawl_directory] if settings.crawls else []
    validate_mount_points([results, store, *crawl_directories], settings.corrections_csv)
    networks = resolve_networks(settings)
    validate_extras(settings, networks)
    source = _inspect_source(settings)
    root, paths, events = source.root, source.paths, source.events
    if len(events) == 1:
        print(f"Warning: there is only one event, `{min(events)}`.", file=sys.stderr)
    embeddings = source.dataset.embeddings if source.dataset else None
    if embeddings:
        _validate_embeddings(settings, networks, embeddings)
    if settings.model:
        events = describe_events(ModelCard.load(settings.model).events, settings.events)
    label_csv = _find_label_csv(settings, source.dataset)
    texts = load_texts(events, settings.scenes)
    digests = replace(
        source.digests,
        corrections=_digest_corrections(settings.corrections_csv),
        examples=_digest_examples(settings.examples),
        photo_labels=compute_file_hash(label_csv) if label_csv else None,
        model=digest_local_files(settings.model),
    )
    other_files = map(str, [*settings.examples.values(), *filter(None, [embeddings])])
    readers = find_readers(root, chain(paths, source.sidecar_paths, other_files), [results, store])
    required_paths = [embeddings.name] if embeddings else paths
    context = RunContext(
        # A data set's albums are its directories.
        settings=settings
        if settings.photos
        else settings.model_copy(update={"group_by": "folder"}),
        results=results,
        store=store,
        root=root,
        root_name=root.name if settings.photos and any("/" not in p for p in paths) else None,
        dataset_source=source.dataset_source,
        embeddings=embeddings,
        label_csv=label_csv,
        networks=networks,
        network_choices=_digest_networks(networks),
        texts=texts,
        event_details=load_events(settings.events),
        digests=digests,
        provenance=describe_run(settings, texts, digests),
        drives=RequiredDirectories.inspect(
            results, store, root, required_paths, source.excluded_paths
        ),
        readers=readers,
        photo_count=source.estimated_count or len(paths),
        previous_settings=read_saved_settings(results) if settings.photos else {},
        crawl=source.crawl,
    )
    ablations = settings.ablation_settings.items()
    return replace(context, ablations={n: _build_ablation(context, s) for n, s in ablations})


def validate_results_directory(results: Path) -> None:
    """Raise `UserError` for results of a newer version, or a user's file with an output's name."""
    records = [read_record(results / name) for name in layout.RECORDS]
    if any(records) or any((results / name).exists() for name in (layout.PARAMS, layout.NETWORKS)):
        return
    for name in (
        *layout.RESULT_CSV_FILES,
        layout.SIDECAR_REPORT,
        layout.RECORD,
        layout.GALLERY_PAGE,
    ):
        if os.path.lexists(path := results / name):
            raise UserError(
                f"The results would replace {path}: move it, or set `results` elsewhere."
            )


def prepare_results(context: RunContext) -> None:
    """Restrict the results to `context.readers`, and register them with the store.

    Call it under the lock on the results, before any write.
    """
    had_tables, readers = (context.results / layout.PHOTOS).exists(), context.readers
    if restrict_results(context.results, context.store, readers) and had_tables and readers:
        note = f"The results are now closed to those who cannot read {readers.cause}"
        print(replace_unprintable(note), file=sys.stderr)
    register_store_user(context.store, context.results)


def resolve_networks(settings: Settings) -> dict[str, NetworkRequest]:
    """Return the pretrained networks that must encode the photos, by role."""
    trained = ModelCard.load(settings.model).networks if settings.model else {}
    networks: dict[str, NetworkRequest] = {}
    for role, key in SETTING_BY_ROLE.items():
        name, revision = getattr(settings, key), None
        if role in trained:
            revision = trained[role]["revision"]
            # Any other value of the setting is a new location of the same network.
            if name in (DEFAULT_NETWORKS[key], PRESETS[settings.preset].get(key)):
                name = trained[role]["name"]
        elif role == "backbone":
            revision = settings.backbone_revision
        elif not settings.trains or name == DEFAULT_NETWORKS[key]:
            continue
        networks[role] = NetworkRequest(name=name, revision=revision, setting=key)
    return networks


def digest_local_files(name: Path | str | None) -> str | None:
    """Digest the names, sizes and times of a file or a directory's files. None if not on disk."""
    path = Path(name or "")
    if not (path.is_absolute() and path.exists()):
        return None
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    return compute_digest([PhotoFile.from_status(file.name, file.stat())[:2] for file in files])


def _digest_networks(networks: dict[str, NetworkRequest]) -> dict[str, str]:
    return {
        role: compute_digest([request, digest_local_files(request["name"])])
        for role, request in networks.items()
    }


def _inspect_source(settings: Settings) -> PhotoSource:
    if settings.photos:
        return _inspect_directory(settings.photos, settings)
    if settings.crawls:
        return _inspect_crawl(settings)
    return _inspect_dataset(settings) if settings.dataset else _inspect_demo(settings)


def _inspect_directory(root: Path, settings: Settings) -> PhotoSource:
    events = load_vocabulary(settings.events)
    listing = list_directory(root, settings.exclude)
    for key, directory in (
        ("results", settings.output_directory),
        ("store", settings.store_directory),
    ):
        if listing.directories & {directory, *directory.parents}:
            raise UserError(
                f"A link in the photo directory points to {directory}: set `{key}` elsewhere."
            )
    for pattern in sorted(listing.unmatched_globs):
        print(f"Warning: `{pattern}` in `exclude` matches nothing.", file=sys.stderr)
    cache = settings.output_directory / layout.SCAN_CACHE
    return PhotoSource(
        root,
        events,
        digests=InputDigests(photos=compute_library_digest(root, listing, cache)),
        paths=[photo.path for photo in listing.photos],
        sidecar_paths=[sidecar.path for sidecar in listing.sidecars],
        excluded_paths=listing.excluded,
    )


def _inspect_crawl(settings: Settings) -> PhotoSource:
    from albumevents.research.flickr.plan import CrawlPlan

    plan = CrawlPlan.from_settings(settings.flickr, settings.events, settings.crawl_directory)
    csv_path = settings.output_directory / layout.CRAWLED_CSV
    return PhotoSource(
        csv_path.parent,
        describe_events(list(plan.target_counts), plan.vocabulary_sources),
        DatasetSource(dataset=str(csv_path)),
        crawl=json.loads(to_json(plan)),
        estimated_count=PHOTOS_PER_CRAWLED_ALBUM * sum(plan.target_counts.values()),
    )


def _inspect_dataset(settings: Settings) -> PhotoSource:
    from albumevents.library.datasets.layouts import read_dataset

    source = DatasetSource(
        dataset=str(settings.dataset),
        exclude=settings.exclude,
        dataset_images=settings.dataset_images,
        train_list=settings.train_list,
        test_list=settings.test_list,
    )
    dataset = read_dataset(**source)
    albums = dataset.select_trainable_albums() if settings.trains else dataset.albums
    events = sorted({event for album in albums.values() for event in album.events})
    digests = InputDigests(
        photos=dataset.compute_photos_digest(),
        album_labels=dataset.compute_labels_digest(),
        training_labels=dataset.compute_training_digest() if settings.trains else None,
    )
    paths = [member.file.path for member in dataset.members]
    vocabulary = describe_events(events, settings.events)
    return PhotoSource(dataset.root, vocabulary, source, digests, paths, dataset=dataset)


def _inspect_demo(settings: Settings) -> PhotoSource:
    from albumevents.research import demo

    root = settings.output_directory / layout.DRAWINGS
    events = describe_events(sorted(demo.EVENTS), settings.events)
    return PhotoSource(root, events, DatasetSource(dataset=str(root / demo.SHEET)))


def _build_ablation(base: RunContext, settings: Settings) -> RunContext:
    texts = base.texts
    try:
        if (networks := resolve_networks(settings)) != base.networks:
            validate_extras(settings, networks)
        if base.embeddings:
            _validate_embeddings(settings, networks, base.embeddings)
        if settings.events != base.settings.events:
            events = describe_events(list(texts["events"]), settings.events)
            texts = load_texts(events, settings.scenes)
    except UserError as error:
        raise UserError(f"Ablation {settings.name!r}: {error}") from None
    return replace(
        base,
        settings=settings,
        networks=networks,
        network_choices=_digest_networks(networks),
        texts=texts,
        provenance=describe_run(settings, texts, base.digests),
    )


def _validate_embeddings(
    settings: Settings, networks: dict[str, NetworkRequest], embeddings: Path
) -> None:
    from albumevents.library.datasets.embedded import read_declared_backbone

    features = [
        f"`{request['setting']}`" for role, request in networks.items() if role != "backbone"
    ]
    if features := features + [f"the cue `{cue}`" for cue in settings.stored_cues]:
        raise UserError(
            f"{embeddings} has no photos, which {' and '.join(features)} would need: "
            "keep the default preset, features and cues, and a model trained with those."
        )
    name, revision = read_declared_backbone(embeddings)
    requested = networks["backbone"]["name"]
    # A local directory can hold any network, so its revision is compared after it has been read.
    if requested != (name or BACKBONE) and not (revision and Path(requested).is_absolute()):
        origin = f"was made with {name}" if name else f"names no backbone, which means {BACKBONE}"
        raise UserError(
            f"{embeddings} {origin}, and this run uses {requested}: set `backbone` to "
            f"{name or BACKBONE}."
        )


def _digest_corrections(csv_path: Path) -> str | None:
    if not csv_path.exists():
        return None
    from albumevents.corrections.sheet import compute_corrections_digest

    return compute_corrections_digest(csv_path)


def _digest_examples(sources: dict[str, Path]) -> str | None:
    if not sources:
        return None
    from albumevents.library.datasets.photo_labels import read_examples

    examples = {name: read_examples(source, name) for name, source in sources.items()}
    return compute_digest(
        {
            name: [dataset.compute_photos_digest(), labels]
            for name, (dataset, labels) in examples.items()
        }
    )


def _find_label_csv(settings: Settings, dataset: "Dataset | None") -> Path | None:
    """Return `photo_labels`, or a data set's CSV file if it labels single photos."""
    csv_path = settings.photo_labels or settings.dataset
    if not (isinstance(csv_path, Path) and (settings.photo_labels or csv_path.is_file())):
        return None
    from albumevents.library.datasets.photo_labels import parse_photo_labels, read_photo_label_csv

    if dataset and csv_path == settings.dataset:
        labels = parse_photo_labels(csv_path, dataset.photo_rows)
    else:
        labels = read_photo_label_csv(csv_path)
    if settings.photo_labels and not labels:
        raise UserError(f"{csv_path} has no `photo_event` or `photo_scene`: check `photo_labels`.")
    return csv_path if labels else None
