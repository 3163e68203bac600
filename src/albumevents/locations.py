"""The path settings, and the checks that keep a run's outputs out of its inputs."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    field_validator,
    model_validator,
)

from albumevents.library.apple_photos import is_in_bundle
from albumevents.research.flickr.settings import FLICKR22, FlickrSettings
from albumevents.storage.layout import (
    CORRECTIONS,
    CURATION,
    DEMO,
    RESERVED_DIRECTORIES,
    RESULT_CSV_FILES,
    STORE,
)


def _validate_text(value: object) -> str:
    if not isinstance(value, str | Path):
        raise ValueError(
            "must be text: write `./2024` for a directory, or quote it in a config file"
        )
    if not str(value).strip():
        raise ValueError("must not be empty")
    return str(value)


def resolve_path(value: object) -> Path:
    """Return `value` as an absolute path, with `~` and links resolved, or raise `ValueError`."""
    try:
        return Path(_validate_text(value)).expanduser().resolve()
    except RuntimeError as error:  # A symlink loop, or `~name` for an unknown user.
        raise ValueError(str(error).rstrip(".")) from None


def _resolve_dataset(value: object) -> Path | str:
    return FLICKR22 if isinstance(value, str) and value.lower() == FLICKR22 else resolve_path(value)


AbsolutePath = Annotated[Path, BeforeValidator(resolve_path)]
Text = Annotated[str, BeforeValidator(_validate_text)]


class Locations(BaseModel):
    """The path settings. Relative paths are resolved against the working directory."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    photos: AbsolutePath | None = None
    dataset: Annotated[Path | str, PlainValidator(_resolve_dataset)] | None = None
    model: AbsolutePath | None = None

    results: AbsolutePath = Path("results")
    store: AbsolutePath | None = None

    scenes: AbsolutePath | None = None
    corrections: AbsolutePath | None = None
    event_examples: AbsolutePath | None = None
    scene_examples: AbsolutePath | None = None
    photo_labels: AbsolutePath | None = None

    crawl_dir: AbsolutePath | None = None
    flickr: FlickrSettings = FlickrSettings()

    @property
    def crawl_directory(self) -> Path:
        return self.crawl_dir or self.output_directory / "flickr"

    @property
    def is_demo(self) -> bool:
        return not (self.photos or self.dataset)

    @property
    def output_directory(self) -> Path:
        """`results`, or its `demo` subdirectory, so that a forgotten `photos` replaces nothing."""
        return self.results / DEMO if self.is_demo else self.results

    @property
    def store_directory(self) -> Path:
        return self.store or self.output_directory / STORE

    @property
    def corrections_csv(self) -> Path:
        return self.corrections or self.output_directory / CORRECTIONS

    @property
    def examples(self) -> dict[str, Path]:
        """The paths of the example photos, by field: `event` or `scene`."""
        sources = {"event": self.event_examples, "scene": self.scene_examples}
        return {field: source for field, source in sources.items() if source}

    @field_validator("scenes", "corrections", "event_examples", "scene_examples", "photo_labels")
    @classmethod
    def _validate_exists(cls, path: Path | None) -> Path | None:
        if path and not path.exists():
            raise ValueError("there is no such file")
        return path

    @field_validator("results", "store", "corrections", "crawl_dir")
    @classmethod
    def _validate_outside_apple_photos(cls, path: Path | None) -> Path | None:
        if path and is_in_bundle(path):
            raise ValueError("must not be inside an Apple Photos library, which is read-only")
        return path

    @model_validator(mode="after")
    def _validate_crawl_paths(self) -> Self:
        for key, path in (("crawl_dir", self.crawl_dir), ("flickr.manifest", self.flickr.manifest)):
            reserved_paths = (self.results / name for name in (*RESERVED_DIRECTORIES, CURATION))
            if path and any(
                path.is_relative_to(candidate) or _is_inside(path, candidate)
                for candidate in reserved_paths
            ):
                raise ValueError(f"The results could replace {path}: keep `{key}` elsewhere")
        if self.flickr.manifest and not self.dataset and not self.photos:
            raise ValueError("`flickr.manifest` needs `dataset=flickr22`")
        return self

    @model_validator(mode="after")
    def _validate_output_paths(self) -> Self:
        output_directories = [
            *(("results", self.output_directory / name) for name in ("", *RESERVED_DIRECTORIES)),
            ("store" if self.store else "results", self.store_directory),
        ]
        if isinstance(self.dataset, Path) and self.dataset.is_file():
            reserved_paths = (self.results / name for name in RESERVED_DIRECTORIES)
            if self.dataset.parent == self.results or any(
                _is_inside(self.dataset, path) for path in reserved_paths
            ):
                raise ValueError(
                    f"The results could replace {self.dataset}: set `results` elsewhere"
                )
        outputs = [
            self.output_directory / name for name in (*RESERVED_DIRECTORIES, *RESULT_CSV_FILES)
        ]
        for input_path in filter(
            None, [self.corrections, self.photo_labels, *self.examples.values()]
        ):
            if any(_is_inside(input_path, output) for output in outputs):
                raise ValueError(f"The results would replace {input_path}: copy it elsewhere")
        input_paths = [self.photos, self.dataset, *self.examples.values()]
        for key, directory in output_directories:
            if any(
                isinstance(candidate, Path) and _is_inside(directory, candidate)
                for candidate in input_paths
            ):
                raise ValueError(
                    f"{directory} is inside the photo directory, which is read-only: "
                    f"set `{key}` to a directory elsewhere"
                )
            nearest = next(
                candidate for candidate in (directory, *directory.parents) if candidate.exists()
            )
            if not nearest.is_dir():
                raise ValueError(f"{nearest} is a file: set `{key}` to a directory")
        return self


def _is_inside(path: Path, directory: Path) -> bool:
    # `samefile` handles case-insensitive file systems and bind mounts.
    existing = (candidate for candidate in (path, *path.parents) if candidate.exists())
    return directory.exists() and any(candidate.samefile(directory) for candidate in existing)
