"""Label the photos that were not encoded from those that were, by time and location alone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.grouping.timeline import to_seconds
from albumevents.library.labels import EVENT, INFERRED, NO_LABEL, SCENE, UNSEEN
from albumevents.photo_labels.links import Links, compute_distances, compute_time_gaps
from albumevents.photo_labels.propagation import build_transition_matrix, propagate_beliefs
from albumevents.photo_labels.same_label import SameLabelModel
from albumevents.storage.arrays import Indices, Mask
from albumevents.storage.tables import ANNOTATIONS, cast_to_schema

# A photo's labels are inferred from this many encoded photos on each side of it.
NEIGHBOURS_PER_SIDE = 2


def append_inferred_labels(
    encoded_photos: pa.Table, labels: pa.Table, unencoded_photos: pa.Table
) -> tuple[pa.Table, pa.Table]:
    """Return all photos and their labels, with those of `unencoded_photos` inferred."""
    if len(unencoded_photos):
        labels = pa.concat_tables([labels, infer_labels(encoded_photos, labels, unencoded_photos)])
    return pa.concat_tables([encoded_photos, unencoded_photos]), labels


def infer_labels(
    encoded_photos: pa.Table, labels: pa.Table, unencoded_photos: pa.Table
) -> pa.Table:
    """Return labels for `unencoded_photos`, from the `labels` of `encoded_photos`."""
    photos = pa.concat_tables([encoded_photos, unencoded_photos])
    is_encoded = np.arange(len(photos)) < len(encoded_photos)
    pairs = _find_pairs(photos, is_encoded)
    latitudes, longitudes = (np.asarray(photos[name]) for name in ("latitude", "longitude"))
    links = Links(
        pairs,
        {
            "time": compute_time_gaps(to_seconds(photos["taken"]), pairs),
            "gps": compute_distances(latitudes, longitudes, pairs),
        },
        occasions=np.arange(len(photos)),
    )
    same_label_probability = SameLabelModel.fit(
        links.get_cues(slice(0)), np.empty(0, bool)
    ).predict_probability(links.cues)
    transition_matrix = build_transition_matrix(
        links.to_matrix(same_label_probability, len(photos))
    )
    max_similarity = np.zeros(len(photos))
    np.maximum.at(max_similarity, pairs[1], same_label_probability)

    sources = np.where(max_similarity[len(encoded_photos) :] > 0, INFERRED, UNSEEN)
    columns = {
        "path": unencoded_photos["path"],
        "album": unencoded_photos["album"],
        "other_scenes": pa.nulls(len(unencoded_photos)),
    }
    for field, source in ((EVENT, "label_source"), (SCENE, "scene_source")):
        names = pa.array([NO_LABEL[field], *sorted(labels[field].unique().to_pylist())]).unique()
        start = np.zeros((len(photos), len(names)), np.float32)
        indices = (
            np.arange(len(encoded_photos)),
            np.asarray(pc.index_in(labels[field], names), np.intp),
        )
        start[indices] = np.asarray(labels[f"{field}_confidence"])
        beliefs = propagate_beliefs(transition_matrix, start, is_encoded[:, None])[
            len(encoded_photos) :
        ]
        # An event lasts through an album, while a scene holds only near the photo that showed it.
        decay = 1 if field == EVENT else max_similarity[len(encoded_photos) :]
        columns[field] = names.take(beliefs.argmax(axis=1))
        columns[f"{field}_confidence"] = beliefs.max(axis=1) * decay
        columns[source] = pa.array(sources, pa.string())
    return cast_to_schema(pa.table(columns), ANNOTATIONS)


def _find_pairs(photos: pa.Table, is_encoded: Mask) -> Indices:
    """Return pairs of an encoded and an unencoded photo of one album, near in time or name."""
    keys = [(column, "ascending") for column in ("album", "taken", "path")]
    order = np.asarray(pc.sort_indices(photos, keys), np.intp)
    albums = np.asarray(pc.index_in(photos["album"], photos["album"].unique()), np.intp)
    senders = order[is_encoded[order]]
    is_receiver = ~is_encoded[order] & np.asarray(photos["album"].is_valid())[order]
    next_indices = np.cumsum(is_encoded[order])[is_receiver]
    sender_indices = (
        next_indices[:, None] + np.arange(-NEIGHBOURS_PER_SIDE, NEIGHBOURS_PER_SIDE)
    ).ravel()
    exists = (sender_indices >= 0) & (sender_indices < len(senders))
    pairs = np.array(
        [
            senders[sender_indices[exists]],
            order[is_receiver].repeat(2 * NEIGHBOURS_PER_SIDE)[exists],
        ]
    )
    within: Indices = pairs[:, albums[pairs[0]] == albums[pairs[1]]]
    return within
