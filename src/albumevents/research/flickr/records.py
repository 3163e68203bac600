"""The records of a crawl, and their stored forms: state rows, the candidate table, the manifest."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from albumevents.errors import UserError
from albumevents.storage.file_manifests import write_file_manifest
from albumevents.storage.files import write_json
from albumevents.storage.migrations import CRAWL_MANIFEST_FORMAT
from albumevents.storage.tables import read_table, write_table

NSID = r"[0-9]+@N[0-9]+"
# A spreadsheet would round a bare id, which has 17 digits.
ALBUM_PREFIX = "set-"
DROP_COLUMNS = ("album", "photo", "owner", "event", "title", "reason")
MAX_MANIFEST_BYTES = 100_000_000


class Photoset(NamedTuple):
    """An album in its owner's listing. A value that the listing omits is None."""

    id: str
    owner: str
    title: str = ""
    photo_count: int | None = None
    cover_licence: int | None = None

    @property
    def name(self) -> str:
        return ALBUM_PREFIX + self.id

    @property
    def link(self) -> str:
        return f"https://www.flickr.com/photos/{self.owner}/albums/{self.id}"

    def to_row(self) -> list[Any]:
        """Return the values in the order that the crawl's state stores."""
        return [self.id, self.owner, self.title, self.photo_count, self.cover_licence]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        return cls(id=row[0], owner=row[1], title=row[2], photo_count=row[3], cover_licence=row[4])


class FlickrPhoto(NamedTuple):
    id: str
    owner: str
    author: str
    title: str
    licence: int | None
    url: str | None
    taken: str | None
    latitude: float | None
    longitude: float | None
    tags: str
    photo_hash: str | None = None
    """The file's content hash, or None until the photo is downloaded."""

    @property
    def link(self) -> str:
        return f"https://www.flickr.com/photos/{self.owner}/{self.id}"

    def get_path(self, crawl_dir: Path) -> Path:
        return crawl_dir / "photos" / self.owner / f"{self.id}.jpg"

    def to_row(self) -> list[Any]:
        """Return the values in the order that the crawl's state stores."""
        return [getattr(self, name) for name in STORED_PHOTO_FIELDS]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        return cls(**dict(zip(STORED_PHOTO_FIELDS, row, strict=True)))


# A stored row has no keys, so a field may be renamed here, but not moved.
STORED_PHOTO_FIELDS = (
    *("id", "owner", "author", "title", "licence", "url", "taken", "latitude", "longitude"),
    *("tags", "photo_hash"),
)


class Candidate(NamedTuple):
    photoset: Photoset
    event: str
    photos: list[FlickrPhoto]
    is_kept: bool = False
    """Whether the user's review keeps or relabels the album."""
    split: str | None = None


class Drop(NamedTuple):
    """A row of `dropped.csv`, in the order of `DROP_COLUMNS`. Without `photo_id`, a whole album."""

    album: str
    photo_id: str | None
    owner: str
    event: str
    title: str
    reason: str

    @classmethod
    def from_photoset(
        cls, photoset: Photoset, event: str, reason: str, photo_id: str | None = None
    ) -> Self:
        return cls(photoset.name, photo_id, photoset.owner, event, photoset.title, reason)


def _create_struct(names: Iterable[str], **non_string_types: pa.DataType) -> pa.DataType:
    return pa.struct({name: non_string_types.get(name, pa.string()) for name in names})


CANDIDATE_SCHEMA = pa.schema(
    _create_struct(
        Candidate._fields,
        photoset=_create_struct(Photoset._fields, photo_count=pa.int64(), cover_licence=pa.int64()),
        photos=pa.list_(
            _create_struct(
                FlickrPhoto._fields,
                licence=pa.int64(),
                latitude=pa.float64(),
                longitude=pa.float64(),
            )
        ),
        is_kept=pa.bool_(),
    )
)


def write_candidates(
    albums: list[Candidate], crawl_dir: Path, table_path: str, manifest_path: str
) -> None:
    """Write the derived table, and a manifest that makes the next run restore a deleted photo."""
    rows = [album._asdict() for album in albums]
    write_table(pa.Table.from_pylist(rows, CANDIDATE_SCHEMA), table_path)
    paths = {photo.get_path(crawl_dir) for album in albums for photo in album.photos}
    write_file_manifest(Path(manifest_path), {}, files=paths)


def read_candidates(path: Path | str) -> list[Candidate]:
    return [
        Candidate(**row)._replace(
            photoset=Photoset(**row["photoset"]),
            photos=[FlickrPhoto(**photo) for photo in row["photos"]],
        )
        for row in read_table(path).to_pylist()
    ]


NumericId = Annotated[str, Field(pattern="^[0-9]+$")]


class ManifestEntry(BaseModel):
    """An album as ids and labels only. Each alias is a stored key."""

    id: NumericId = Field(alias="id")
    owner: str = Field(alias="owner", pattern=f"^{NSID}$")
    event: str = Field(alias="event", min_length=1)
    split: Literal["train", "test"] = Field(alias="split")
    photo_ids: list[NumericId] = Field(alias="photos")


class _ManifestHeader(BaseModel):
    version: int = Field(alias="format")


class _Manifest(_ManifestHeader):
    entries: list[ManifestEntry] = Field(alias="albums", min_length=1)


def write_manifest(albums: Iterable[Candidate], path: Path) -> None:
    """Write the file from which anyone with a key can rebuild the data set."""
    entries = [
        {
            "id": album.photoset.id,
            "owner": album.photoset.owner,
            "event": album.event,
            "split": album.split,
            "photos": [photo.id for photo in album.photos],
        }
        for album in albums
    ]
    write_json({"format": CRAWL_MANIFEST_FORMAT.version, "albums": entries}, path)


def read_manifest(path: Path) -> list[ManifestEntry]:
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise UserError(
            f"{path} is over the limit of {MAX_MANIFEST_BYTES // 10**6} MB for a manifest."
        )
    text = path.read_text("utf-8-sig", "replace")
    try:
        version = _ManifestHeader.model_validate_json(text).version
        CRAWL_MANIFEST_FORMAT.validate_not_newer(path, version)
        entries = _Manifest.model_validate_json(text).entries
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"])) or "its text"
        raise UserError(
            f"{path} is not a crawl's manifest ({location}: {details['msg']}): check "
            "`flickr.manifest`."
        ) from None
    if len({entry.id for entry in entries}) < len(entries):
        raise UserError(f"{path} lists an album twice: keep one entry for each.")
    return entries
