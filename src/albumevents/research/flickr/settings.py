"""The `flickr` block of the settings. `config.yaml` explains each."""

from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

FLICKR22 = "flickr22"
# Creative Commons 2.0 and 4.0, and the public domain. 0 is "all rights reserved".
REUSABLE = range(1, 17)
# These change how long a crawl takes, and not what it finds.
REQUEST_TIMING_KEYS = {"calls_per_hour", "downloads_per_hour", "timeout"}

Item = TypeVar("Item")


def _to_list(value: object) -> list[object]:
    if isinstance(value, str):
        return list(value.split(","))
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


ListSetting = Annotated[list[Item], BeforeValidator(_to_list)]
Word = Annotated[str, Field(min_length=1)]


class FlickrSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    users: ListSetting[Word] = []
    max_users: int = Field(default=300_000, ge=1)
    manifest: Path | None = None
    licences: ListSetting[int] | Literal["reusable", "all"] = "reusable"

    albums_per_event: int = Field(default=55, ge=3)
    test_albums: int = Field(default=10, ge=1)
    spare_albums: int = Field(default=10, ge=0)
    albums_per_owner: int = Field(default=5, ge=1)
    albums_per_owner_and_event: int = Field(default=2, ge=1)
    min_photos: int = Field(default=10, ge=1)
    max_photos: int = Field(default=500, ge=1)
    keywords: dict[str, ListSetting[Word]] = {}
    max_days: dict[str, Annotated[float, Field(gt=0, le=100_000)]] = {}

    calls_per_hour: float = Field(default=3500, ge=10)
    downloads_per_hour: float = Field(default=3600, ge=10)
    timeout: float = Field(default=30, gt=0, le=3600)

    def allows_licence(self, licence: int | None) -> bool:
        """Return whether `licences` allows photos with the Flickr licence id `licence`."""
        if isinstance(self.licences, list):
            return licence in self.licences
        return self.licences == "all" or licence in REUSABLE

    @field_validator("licences", mode="before")
    @classmethod
    def _validate_licences(cls, licences: object) -> object:
        if (word := str(licences).lower()) in ("reusable", "all"):
            return word
        if not (ids := _to_list(licences)) or not all(str(n).strip().isdigit() for n in ids):
            raise ValueError("must be reusable, all, or a list of Flickr's licence ids")
        return ids

    @field_validator("manifest", mode="before")
    @classmethod
    def _resolve_manifest_path(cls, path: object) -> Path | None:
        # Within a block, `--config` leaves `null` as text.
        return None if path in (None, "null") else Path(str(path)).expanduser().resolve()

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.albums_per_event - self.test_albums < 2:
            raise ValueError(
                "`test_albums` must leave two of `albums_per_event` for training, got "
                f"{self.test_albums} and {self.albums_per_event}"
            )
        if self.min_photos > self.max_photos:
            raise ValueError(
                f"`min_photos` is above `max_photos`: {self.min_photos} > {self.max_photos}"
            )
        return self
