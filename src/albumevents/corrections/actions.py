"""The actions that the gallery can request. Parsing a request validates it."""

import unicodedata
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, model_validator

from albumevents.corrections.sheet import ID_PATTERN
from albumevents.library.csv_document import clean_name

MAX_TEXT_LENGTH, MAX_PHOTOS = 200, 100_000


def _validate_text(text: str) -> str:
    if not (text := clean_name(text)) or any(unicodedata.category(c) == "Cc" for c in text):
        raise ValueError(f"the text is blank, or has control characters: got {text!r}")
    return text


Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(_validate_text)]


class PhotoSelector(BaseModel, frozen=True):
    path: str
    photo_hash: str


Photos = Annotated[list[PhotoSelector], Field(min_length=1, max_length=MAX_PHOTOS)]


class AlbumSelector(BaseModel, frozen=True):
    """An `album` of the tables, with one of its photos to detect an outdated name."""

    album: str
    photo: PhotoSelector


class _Action(BaseModel, frozen=True, extra="forbid"):
    id: Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]


class Label(_Action, frozen=True):
    kind: Literal["label"] = "label"
    field: Literal["event", "scene"]
    value: Text
    negate: bool = False
    album: AlbumSelector | None = None
    photos: Photos | None = None

    @model_validator(mode="after")
    def _validate_subject(self) -> Self:
        if (self.album is None) == (self.photos is None):
            raise ValueError("exactly one of `album` and `photos` is required")
        return self


class Move(_Action, frozen=True):
    kind: Literal["move"] = "move"
    photos: Photos
    album: AlbumSelector | None = None
    """The album that contains all of `photos`, if there is one."""
    to: AlbumSelector | Text | None
    """An album, the name of a new one, or None for no album."""


class Merge(_Action, frozen=True):
    kind: Literal["merge"] = "merge"
    album: AlbumSelector
    into: AlbumSelector


class Split(_Action, frozen=True):
    kind: Literal["split"] = "split"
    album: AlbumSelector
    photo: PhotoSelector
    """The first photo of the new album."""
    name: Text | None = None


class Rename(_Action, frozen=True):
    kind: Literal["rename"] = "rename"
    album: AlbumSelector
    name: Text


class Cover(_Action, frozen=True):
    kind: Literal["cover"] = "cover"
    album: AlbumSelector
    photo: PhotoSelector


class Dissolve(_Action, frozen=True):
    kind: Literal["dissolve"] = "dissolve"
    album: AlbumSelector


class Hide(_Action, frozen=True):
    kind: Literal["hide"] = "hide"
    photos: Photos
    album: AlbumSelector | None = None
    """The album that contains all of `photos`, if there is one."""


Action = Label | Move | Merge | Split | Rename | Cover | Dissolve | Hide
ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="kind")])
