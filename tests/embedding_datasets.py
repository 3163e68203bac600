"""Write small data sets of synthetic embeddings, which train without encoding a photo."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from albumevents.features.prompts import encode_prompts

EVENTS = ("hiking", "party", "wedding")


def write_embedding_dataset(directory, backbone, events=EVENTS, per_event=5, photos=4, seed=0):
    """Write a data set to `directory`. Album `n` has `events[n % len(events)]` and one owner."""
    random = np.random.default_rng(seed)
    dimensions = encode_prompts(backbone, ["wedding"]).vectors.shape[1]
    event_centroids, albums = (
        random.normal(size=(len(events), dimensions)),
        range(len(events) * per_event),
    )
    lines = [f"a{album:02},{events[album % len(events)]},o{album}" for album in albums]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "albums.csv").write_text("\n".join(["album,event,owner", *lines, ""]))
    rows = [
        {
            "album": f"a{album:02}",
            "taken": datetime(2020, 3, 1) + timedelta(days=11 * album, minutes=photo),
            "embedding": event_centroids[album % len(events)] + random.normal(size=dimensions),
        }
        for album in albums
        for photo in range(photos)
    ]
    metadata = {"albumevents.backbone": backbone.name, "albumevents.revision": backbone.revision}
    table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pq.write_table(table, directory / "embeddings.parquet")
    return directory
