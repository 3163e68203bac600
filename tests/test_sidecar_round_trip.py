"""Writing and removing our tags gives the user's file back, whatever happens in between."""

import errno
import random

import pytest
from metadata_support import build_xmp_packet, write_exif_photo

from albumevents.library.formats.keywords import FIELDS
from albumevents.library.formats.xmp import NAMESPACES, Xmp
from albumevents.outputs.sidecars import saving
from albumevents.outputs.sidecars.document import SidecarDocument
from albumevents.outputs.sidecars.photo_metadata import PhotoMetadata
from albumevents.outputs.sidecars.update import remove_tags, write_tags

ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "ISO-8859-1", "windows-1252")
TAG = ("albumevents", "Event", "fête 🎂 <&>")
OWN = build_xmp_packet("<dc:subject><rdf:Seq><rdf:li>sea</rdf:li></rdf:Seq></dc:subject>")


def create_random_sidecar(rng):
    """Create a random sidecar that varies the syntax in the ways that real programs do."""
    end, quote, rdf = (
        rng.choice(["\n", "\r\n", "\r", ""]),
        rng.choice("'\""),
        rng.choice(["rdf", "R"]),
    )

    def generate_whitespace():
        return end + rng.choice(["", " ", "\t\t", "   ", "<!-- </rdf:Bag> -->"])

    descriptions = ""
    for field in rng.sample(FIELDS, rng.randint(0, 3)):
        prefix, _, name = field.partition(":")
        name, kind = f"p:{name}", f"{rdf}:{rng.choice(['Bag', 'Seq', 'Alt'])}"
        words = rng.sample(["Zoë", "a &amp; b", "&#x263A;", "<![CDATA[<x>]]>"], rng.randint(0, 3))
        items = "".join(f"{generate_whitespace()}<{rdf}:li>{word}</{rdf}:li >" for word in words)
        start = f'<{rdf}:Description {rdf}:about="" p:x="a>b"{end} xmlns:p="{NAMESPACES[prefix]}"'
        bodies = [f"<{name}/>", f"<{name}> Zoë </{name}>", f"<{name}><{kind} /></{name}>"]
        bodies += [
            f"<{name}>{generate_whitespace()}<{kind}>{items}{generate_whitespace()}</{kind}></{name}>"
        ] * 3
        forms = [f"{start}>{generate_whitespace()}{body}</{rdf}:Description>" for body in bodies]
        descriptions += generate_whitespace() + rng.choice([*forms, f'{start} {name} = "Zoë" />'])
    text = f'<{rdf}:RDF xmlns:{rdf}="{NAMESPACES["rdf"]}"'
    text += (
        f">{descriptions}{generate_whitespace()}</{rdf}:RDF>"
        if descriptions or rng.random() < 0.5
        else "/>"
    )
    text = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{generate_whitespace()}{text}</x:xmpmeta>{end}'
    if rng.random() < 0.5:
        text = f'<?xpacket begin="" id="W5"?>{text}{(" " * 99 + end) * 3}<?xpacket end="w"?>'
    encoding = rng.choice(ENCODINGS)
    if not encoding.startswith("utf") or rng.random() < 0.5:
        name = encoding.removesuffix("-le").removesuffix("-be")
        text = f'<?xml version="1.0" encoding="{name}"?>{text}'
    has_mark = encoding.startswith("utf-16") or (encoding == "utf-8" and rng.random() < 0.5)
    return ("\ufeff" * has_mark + text.replace('"', quote)).encode(encoding)


def test_tag_removal_restores_any_sidecar_exactly():
    rng = random.Random(0)
    for _ in range(120):
        data = original = create_random_sidecar(rng)
        for tag in [("albumevents", "Highlight"), TAG][-rng.randint(1, 2) :]:
            in_photo = {field: rng.sample(["sea", "Zoë"], rng.randint(0, 2)) for field in FIELDS}
            document = SidecarDocument(data)
            document.set_tags([tag], PhotoMetadata(in_photo, {}), created=False)
            data = document.data
        before, tagged_xmp = Xmp(original), Xmp(data)
        assert tagged_xmp.encoding == before.encoding
        for field in FIELDS:
            user_values, tagged_values = before.get_values(field), tagged_xmp.get_values(field)
            assert tagged_values[: len(user_values)] == user_values
            assert tagged_values[-1].replace("|", "/") == "/".join(TAG)
            assert len(tagged_xmp.find_elements(field)) == 1
        (document := SidecarDocument(data)).remove_tags()
        assert document.data == original


@pytest.fixture
def sidecar(tmp_path):
    path = write_exif_photo(tmp_path / "photos/a.jpg").with_suffix(".jpg.xmp")
    path.write_bytes(OWN)
    return path


def write_test_tag(sidecar):
    return write_tags(sidecar.parent, {"a.jpg": [TAG]}, preview=False)


def test_manually_edited_sidecar_keeps_its_bytes(sidecar):
    sidecar.write_bytes(OWN.replace(b"\n", b"\r\n"))
    write_test_tag(sidecar)
    sidecar.write_bytes(sidecar.read_bytes().replace(b">sea<", b">sun<"))
    remove_tags(sidecar.parent)
    assert sidecar.read_bytes() == OWN.replace(b"\n", b"\r\n").replace(b"sea", b"sun")


@pytest.mark.parametrize("links", [1, 2])
def test_links_and_permissions_are_preserved(tmp_path, sidecar, links):
    sidecar.chmod(0o751)
    link_target = tmp_path / "other.xmp"
    if links == 2:
        link_target.hardlink_to(sidecar)
    for step, is_tagged in ((write_test_tag, True), (lambda path: remove_tags(path.parent), False)):
        step(sidecar)
        assert (sidecar.stat().st_mode & 0o777, sidecar.stat().st_nlink) == (0o751, links)
        assert (sidecar.read_bytes() != OWN) == is_tagged
        assert {entry.name for entry in sidecar.parent.iterdir()} == {"a.jpg", "a.jpg.xmp"}


def test_sidecar_shared_by_two_photos_is_not_tagged(sidecar):
    write_exif_photo(sidecar.with_name("b.jpg"))
    sidecar.with_name("b.jpg.xmp").hardlink_to(sidecar)
    tags = {"a.jpg": [TAG], "b.jpg": [("albumevents", "Highlight")]}
    reasons = [entry.reason for entry in write_tags(sidecar.parent, tags, preview=False)]
    assert reasons == ["is a hard link to b.jpg.xmp", "is a hard link to a.jpg.xmp"]
    assert sidecar.read_bytes() == OWN


@pytest.mark.parametrize("is_killed", [True, False])
def test_kill_or_full_disk_during_linked_write_loses_nothing(tmp_path, sidecar, is_killed):
    (tmp_path / "other.xmp").hardlink_to(sidecar)
    overwrite = saving._overwrite_file
    for written_byte_count in random.Random(0).sample(range(len(OWN) + 400), 10):

        def fail_write(path, data, written_byte_count=written_byte_count):
            if data == OWN:
                return overwrite(path, data)
            with path.open("r+b") as file:
                file.write(data[:written_byte_count])
            raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(saving, "_overwrite_file", fail_write)
            if is_killed:  # A killed run cannot clean up.
                patch.setattr(saving, "recover_sidecar", lambda path: None)
            with pytest.raises(OSError, match="No space"):
                write_test_tag(sidecar)
        if is_killed:
            remove_tags(sidecar.parent)
        assert (sidecar.read_bytes(), sidecar.stat().st_nlink) == (OWN, 2)
        assert {entry.name for entry in sidecar.parent.iterdir()} == {"a.jpg", "a.jpg.xmp"}
