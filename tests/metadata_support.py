"""Write photos and sidecars with specified metadata."""

import json
from datetime import datetime

from PIL import ExifTags, Image
from support import create_image, save_image


def build_exif(coordinates=None, **tags):
    """Return EXIF with `tags` by Pillow name, and `place` in positive degrees north and east."""
    exif = Image.Exif()
    for name, value in tags.items():
        is_in_ifd0 = name in ("DateTime", "Orientation")
        (exif if is_in_ifd0 else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    if coordinates:
        latitude, longitude = ((degrees, 0, 0) for degrees in coordinates)
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: latitude, 3: "E", 4: longitude})
    return exif


def write_exif_photo(path, *, xmp=b"", **tags):
    return save_image(create_image(0), path, exif=build_exif(**tags), xmp=xmp)


def build_xmp_packet(body="", **exif_fields):
    attributes = "".join(f' exif:{name}="{value}"' for name, value in exif_fields.items())
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:exif="http://ns.adobe.com/exif/1.0/"
 xmlns:dc="http://purl.org/dc/elements/1.1/"{attributes}>{body}</rdf:Description>
</rdf:RDF></x:xmpmeta>""".encode()


def write_takeout_sidecar(path, utc, coordinates=(0.0, 0.0), **extra_fields):
    seconds = int(datetime.fromisoformat(f"{utc}Z").timestamp())
    content = {
        "title": "another name.jpg",
        "creationTime": {"timestamp": str(seconds + 10**7)},
        "photoTakenTime": {"timestamp": str(seconds), "formatted": "1. Jan. 1999"},
        "geoData": {"latitude": coordinates[0], "longitude": coordinates[1], "altitude": 0.0},
    }
    path.write_text(json.dumps(content | extra_fields))
    return path
