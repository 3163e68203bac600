"""A model of what a user means by a series of corrections, and random series to test against it.

The model knows the identity of each file and album, where the product has only paths, hashes and
times. It imports nothing from the product. Albums are detected either by directory, as under
`group_by=folder`, or by time, as one occasion each in `DCIM`.

`run_simulation` drives any object with these methods:

    rerun(files)    Make the library hold exactly these `File`s, and run.
    get_photo_hash(path)
    save(action)    The action is a JSON object.
    undo(id)
    get_albums()    {album: {paths, name, event, cover}}, with unassigned photos under None. `name`
                    and `event` are None unless the user gave them, and `cover` is a hash. Only
                    `paths` is required, and `cover` is compared only if the user chose one.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

NAMES = ["Rome", "misc", "Oslo", "Fête", "=Lake", "Prints", "Zoo", "Best of"]
EVENTS = ["wedding", "our regatta", "none"]
KINDS = ["label", "label", "move", "move", "merge", "split", "split", "rename", "cover", "dissolve"]
START = datetime(2024, 5, 1, 10)


@dataclass(eq=False)
class Directory:
    name: str


@dataclass(eq=False)
class DetectedAlbum:
    directory: Directory
    start: datetime = START
    is_filed: bool = False
    """True once any of its files has been moved to another directory."""
    true_album: "DetectedAlbum | None" = None
    """Set if its photos are from a camera with a wrong clock, and belong to that album."""


@dataclass(eq=False)
class CreatedAlbum:
    """The new album of a move or a split."""

    name: str | None


@dataclass(eq=False)
class File:
    album: DetectedAlbum
    directory: Directory
    content: int
    """Equal for copies."""
    taken: datetime | None
    revision: int = 0
    """Incremented when the file is rewritten, which changes its hash."""

    @property
    def path(self):
        return f"{self.directory.name}/{self.content * 37 % 1000:03}.jpg"

    @property
    def sort_time(self):
        return self.taken or datetime.max


@dataclass
class Correction:
    kind: str
    album: DetectedAlbum | CreatedAlbum | None = None
    target: DetectedAlbum | CreatedAlbum | None = None
    files: list = field(default_factory=list)
    text: str | None = None
    tied_files: list = field(default_factory=list)
    """For a split, the files with the time of its photo, in the order that the user saw."""
    is_permanent: bool = False
    """True if the series must not undo it."""

    def is_before(self, file, boundary):
        if file.sort_time != boundary.sort_time:
            return file.sort_time < boundary.sort_time
        if file in self.tied_files and boundary in self.tied_files:
            return self.tied_files.index(file) < self.tied_files.index(boundary)
        return file.path < boundary.path


class Model:
    def __init__(self, by_time):
        self.by_time, self.files, self.corrections = by_time, [], {}

    def compute_albums(self):
        """Return each album's `files`, and the `name`, `event` and `cover` that it was given."""
        albums = {file: file.album for file in self.files}
        names, events, covers = {}, {}, defaultdict(list)

        def get_members(album):
            return [file for file in albums if albums[file] is album]

        def get_copies(file, album):
            return [member for member in get_members(album) if member.content == file.content]

        def get_name(album):
            return names.get(album, album.name if isinstance(album, CreatedAlbum) else None)

        def inherit_attributes(album, target):
            has_directory_name = isinstance(target, DetectedAlbum) and not self.by_time
            if get_name(album) and not (get_name(target) or has_directory_name):
                names[target] = get_name(album)
                names.pop(album, None)
            if events.get(album, "none") != "none" and target not in events:
                events[target] = events.pop(album)
            if not covers[target]:
                covers[target] = covers.pop(album, [])

        for correction in self.corrections.values():
            kind, album, moved_files = correction.kind, correction.album, []
            if kind == "label":
                events[album] = correction.text
            elif kind == "rename":
                names[album] = correction.text
            elif kind == "cover":
                covers[album] += correction.files
            elif kind == "dissolve":
                moved_files = get_members(album)
            elif kind == "merge" and get_members(correction.target) and get_members(album):
                moved_files = get_members(album)
                inherit_attributes(album, correction.target)
            elif kind == "move":
                existing_files = [file for file in correction.files if file in albums]
                moved_files = [
                    copy for file in existing_files for copy in get_copies(file, albums[file])
                ]
            elif kind == "split":
                (file,) = correction.files
                if boundaries := get_copies(file, album) or [file] * (file not in albums):
                    previous_albums = {
                        member.content
                        for member in get_members(album)
                        if all(correction.is_before(member, boundary) for boundary in boundaries)
                    }
                    moved_files = [
                        m for m in get_members(album) if m.content not in previous_albums
                    ]
            albums |= dict.fromkeys(moved_files, correction.target)
        return {
            album: {
                "files": get_members(album),
                "name": get_name(album),
                "event": events.get(album),
                "cover": next((c for f in covers[album][::-1] for c in get_copies(f, album)), None),
            }
            for album in dict.fromkeys(albums.values())
        }


class Simulation:
    def __init__(self, product, seed, by_time):
        self.product, self.random, self.model = product, random.Random(seed), Model(by_time)
        self.by_time, self.numbers, self.log = by_time, count(1), []
        self.camera_roll, self.day_numbers = Directory("DCIM"), count(0, 10)
        for name in NAMES[:3]:
            self.add_photos(self.create_album(name), 5)
        if by_time:
            self.changes = [self.add_misdated_photos, self.fix_wrong_clock, self.shift_album] * 2
        else:
            self.changes = [self.copy_directory, self.reuse_name, self.shift_photos]
            self.copy_directory()
        self.changes += [self.add_photos, self.delete_photo, self.rename_directory]
        self.changes += [self.rename_directory, self.file_albums, self.file_albums]
        self.rerun()

    def run_step(self, changes_files):
        random_value, corrections = self.random.random(), self.model.corrections
        undoable = [key for key, correction in corrections.items() if not correction.is_permanent]
        if random_value < 0.25 and changes_files:
            change = self.random.choice(self.changes)
            self.log.append(change.__name__)
            change()
            self.rerun()
        elif random_value < 0.3:
            self.rerun()
        elif random_value < 0.48 and undoable:
            del corrections[key := self.random.choice(undoable)]
            self.log.append(f"undo {key}")
            self.product.undo(key)
        elif albums := self.get_correctable_albums():
            self.make_correction(self.random.choice(KINDS), self.random.choice(albums))
        self.assert_albums_match()

    def rerun(self):
        self.log.append(sorted(file.path for file in self.model.files))
        self.product.rerun(list(self.model.files))
        self.assert_albums_match()

    def assert_albums_match(self):
        """Assert that the product's albums match the model's, and record their names."""
        actual = self.product.get_albums()
        by_paths = {frozenset(album["paths"]): name for name, album in actual.items()}
        self.albums, self.actual_names = self.model.compute_albums(), {}
        assert len(actual) == len(self.albums), (actual, self.log)
        for album, attributes in self.albums.items():
            paths = frozenset(file.path for file in attributes["files"])
            assert paths in by_paths, (sorted(paths), actual, self.log)
            self.actual_names[album] = name = by_paths[paths]
            assert (name is None) == (album is None), self.log
            is_directory = isinstance(album, DetectedAlbum) and not (self.by_time or album.is_filed)
            if is_directory and not attributes["name"]:
                assert name == album.directory.name, self.log
            expected = {"name": attributes["name"], "event": attributes["event"]}
            if attributes["cover"]:
                expected["cover"] = self.product.get_photo_hash(attributes["cover"].path)
            for key in expected.keys() & actual[name].keys():
                assert actual[name][key] == expected[key], (name, key, self.log)

    # Corrections.

    def get_correctable_albums(self):
        return [album for album in self.albums if album and not getattr(album, "true_album", None)]

    def make_correction(self, kind, album):
        choose, name = self.random.choice, self.random.choice(NAMES)
        other_albums = [
            other_album for other_album in self.get_correctable_albums() if other_album is not album
        ]
        files = sorted(self.albums[album]["files"], key=lambda file: (file.sort_time, file.path))
        correction, fields = Correction(kind, album), {"album": self.describe_album(album)}
        if kind == "merge" and self.by_time:
            # The model does not say whether a filed album is named after its directory.
            other_albums = [
                other_album
                for other_album in other_albums
                if not getattr(other_album, "is_filed", False)
            ]
        if kind == "label":
            correction.text = choose(EVENTS)
            fields |= {"field": "event", "value": correction.text}
        elif kind == "rename":
            correction.text = fields["name"] = name
        elif kind == "cover":
            correction.files = [choose(files)]
            fields["photo"] = self.describe_photo(*correction.files)
        elif kind == "merge" and other_albums:
            correction.target = choose(other_albums)
            fields["into"] = self.describe_album(correction.target)
        elif kind == "split" and (
            later_files := [f for f in files if f.content != files[0].content]
        ):
            correction.files, correction.target = (
                [choose(later_files)],
                CreatedAlbum(choose([None, name])),
            )
            correction.tied_files = [f for f in files if f.taken == correction.files[0].taken]
            fields["photo"] = self.describe_photo(*correction.files)
            fields["name"] = correction.target.name
        elif kind == "move":
            pool = choose([files, [f for f in self.model.files if not f.album.true_album]])
            correction.album = None
            correction.files = self.random.sample(pool, self.random.randint(1, min(5, len(pool))))
            correction.target = target = choose([*other_albums, CreatedAlbum(name), None])
            destination = self.describe_album(target) if target in other_albums else target and name
            fields = {"photos": list(map(self.describe_photo, correction.files)), "to": destination}
        elif kind != "dissolve":
            return
        self.model.corrections[key := f"c{next(self.numbers)}"] = correction
        self.log.append(action := {"id": key, "kind": kind, **fields})
        self.product.save(action)

    def describe_photo(self, file):
        return {"path": file.path, "photo_hash": self.product.get_photo_hash(file.path)}

    def describe_album(self, album):
        file = self.random.choice(self.albums[album]["files"])
        return {"album": self.actual_names[album], "photo": self.describe_photo(file)}

    # Changes to the library.

    def create_album(self, name):
        if self.by_time:
            return DetectedAlbum(self.camera_roll, START + timedelta(next(self.day_numbers)))
        return DetectedAlbum(Directory(name))

    def choose_unfiled_album(self):
        albums = [file.album for file in self.model.files]
        albums = [album for album in albums if not (album.is_filed or album.true_album)]
        return self.random.choice(albums) if albums else None

    def get_files(self, album_or_directory):
        return [
            file for file in self.model.files if album_or_directory in (file.album, file.directory)
        ]

    def choose_unused_name(self):
        used_names = {file.directory.name for file in self.model.files}
        names = [name for name in NAMES if name not in used_names]
        return self.random.choice(names or [f"Trip {next(self.numbers)}"])

    def add_photos(self, album=None, photo_count=2):
        """Add photos to the library. Some share a capture time and, in directories, some are
        undated.
        """
        album = album or self.choose_unfiled_album() or self.create_album(self.choose_unused_name())
        for content in (next(self.numbers) for _ in range(photo_count)):
            capture_time = album.start + timedelta(minutes=content * 7 % 40)
            is_dated = self.by_time or content % 4
            self.model.files.append(
                File(album, album.directory, content, capture_time if is_dated else None)
            )

    def delete_photo(self):
        if len(files := self.get_files(self.random.choice(self.model.files).album)) > 2:
            self.model.files.remove(file := self.random.choice(files))
            file.directory = Directory(file.directory.name)  # Freeze its last known path.

    def copy_directory(self):
        files = self.get_files(self.random.choice(self.model.files).directory)
        album = self.create_album(self.choose_unused_name())
        for file in self.random.sample(files, self.random.randint(min(2, len(files)), len(files))):
            copy = File(album, album.directory, file.content, file.taken, file.revision)
            self.model.files.append(copy)

    def rename_directory(self):
        """Rename a directory. Renaming `DCIM` files all its occasions in one named directory."""
        directory = self.random.choice(self.model.files).directory
        if directory is not self.camera_roll:
            directory.name = self.choose_unused_name()
        else:
            self.move_files(self.get_files(directory))

    def reuse_name(self):
        """Rename a directory, and give its name to one with other photos."""
        first, second = (self.random.choice(self.model.files).directory for _ in range(2))
        contents = [{file.content for file in self.get_files(d)} for d in (first, second)]
        if contents[0] & contents[1]:
            self.add_photos(album := self.create_album(""), 3)
            second = album.directory
        first.name, second.name = self.choose_unused_name(), first.name

    def file_albums(self):
        """Move the files of one or two albums, as the user sees them, to one new directory."""
        albums = self.get_correctable_albums()
        selected_albums = self.random.sample(albums, min(len(albums), self.random.randint(1, 2)))
        self.move_files([file for album in selected_albums for file in self.albums[album]["files"]])

    def move_files(self, files):
        """Move files to a directory, after correcting each album so that it survives the move."""
        albums = list(dict.fromkeys(file.album for file in files))
        corrections = self.model.corrections.values()

        def find_correction(album):
            return next((c for c in corrections if album in (c.album, c.target)), None)

        if len({file.content for file in files}) < len(files) or not all(
            not album.true_album and (album in self.albums or find_correction(album))
            for album in albums
        ):
            return
        for album in albums:
            if not find_correction(album):
                self.make_correction(self.random.choice(["label", "rename"]), album)
                self.assert_albums_match()
            find_correction(album).is_permanent = True
        directory = Directory(self.choose_unused_name())
        for file in files:
            file.directory, file.album.is_filed = directory, True

    def shift_times(self, files, shift):
        """Fix a clock, either in sidecars or by rewriting the files."""
        is_rewritten = self.random.random() < 0.5
        for file in files:
            file.taken += shift
            file.revision += is_rewritten

    def shift_photos(self):
        """Shift some photos with their copies, provided that each album keeps an unchanged one."""
        files = [file for file in self.model.files if file.taken]
        contents = {file.content for file in self.random.sample(files, min(3, len(files)))}
        shifted_files = [file for file in files if file.content in contents]
        unchanged = {file.album for file in self.model.files if file not in shifted_files}
        if all(file.album in unchanged for file in shifted_files):
            self.shift_times(shifted_files, timedelta(minutes=self.random.randint(-30, 30) or 1))

    def shift_album(self):
        album = self.choose_unfiled_album()
        if album and 3 <= len(self.get_files(album)) < len(self.get_files(self.camera_roll)):
            shift = START + timedelta(next(self.day_numbers)) - album.start
            album.start += shift
            self.shift_times(self.get_files(album), shift)

    def add_misdated_photos(self):
        if true_album := self.choose_unfiled_album():
            self.add_photos(album := self.create_album(None), 3)
            album.true_album = true_album

    def fix_wrong_clock(self):
        albums = [file.album for file in self.model.files if file.album.true_album]
        if albums := [album for album in albums if not album.true_album.is_filed]:
            files = self.get_files(album := self.random.choice(albums))
            self.shift_times(files, album.true_album.start - album.start)
            for file in files:
                file.album = album.true_album


def run_simulation(product, seed, step_count, *, changes_files=True, by_time=False):
    """Run a random series of `step_count` steps on `product`, and check it after each."""
    simulation = Simulation(product, seed, by_time)
    for _ in range(step_count):
        simulation.run_step(changes_files)
    return simulation
