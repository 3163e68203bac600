import itertools

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cosine
from support import create_image, save_image

from albumevents.features import preparation
from albumevents.features.appearance import (
    compute_lab_histogram,
    compute_sift_descriptors,
    select_appearance_features,
)
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_catalog
from albumevents.library.catalog.scan import scan_directory
from albumevents.photo_labels import clustering
from albumevents.photo_labels import links as links_module
from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.links import find_links
from albumevents.photo_labels.same_label import SameLabelModel

ONE_PAIR = np.array([[0], [1]])


def create_texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
    return Image.fromarray(noise).resize((400, 300), Image.Resampling.BICUBIC)


def link_directory(directory, work_directory, backbone, requested_features):
    catalog = scan_directory(directory, cache=work_directory / "cache").catalog
    features = create_embedding_features([backbone]) + select_appearance_features(
        requested_features
    )
    extract_catalog(catalog, directory, features, store=work_directory, threads=1, device="cpu")
    photos = Collections.from_catalog(catalog)
    space = backbone.image_space
    return photos, find_links(
        photos, store=work_directory, embedding=space, cues=requested_features, neighbours="all"
    )


def test_compute_distances_matches_known_values():
    # Paris to New York, and a degree of the equator across the date line.
    north, east = (
        np.array([48.8566, 40.7128, 0, 0, np.nan]),
        np.array([2.3522, -74.006, 179.5, -179.5, 0]),
    )
    metres = links_module.compute_distances(north, east, np.array([[0, 2, 0], [1, 3, 4]]))
    assert metres[:2] == pytest.approx([5_837_000, 111_195], rel=1e-3)
    assert np.isnan(metres[2])


def test_colour_cue_is_correlation_of_lab_histograms():
    image = Image.new("RGB", (4, 1), "white")
    image.putpixel((0, 0), (255, 0, 0))  # L 53, a 80 and b 67.
    histogram = compute_lab_histogram(image)
    assert (histogram[3, 4, 4], histogram[2, 7, 7]) == (0.75, 0.25)
    histograms = np.array([compute_lab_histogram(create_image(seed)).ravel() for seed in (1, 2)])
    assert links_module.compute_correlations(histograms, ONE_PAIR) == pytest.approx(
        np.corrcoef(histograms)[0, 1], abs=1e-5
    )


def test_count_sift_matches_equals_reference_loop():
    first, second = (
        compute_sift_descriptors(create_texture(0).crop(box))[:40]
        for box in ((0, 0, 120, 90), (20, 9, 140, 99))
    )

    def count_distinct_matches(points, other_points):
        sorted_distances = (
            sorted(1 - cosine(1.0 * point, 1.0 * other_point) for other_point in other_points)
            for point in points
        )
        return sum(row_values[-1] / row_values[-2] > 1.2 for row_values in sorted_distances)

    expected = (count_distinct_matches(first, second) + count_distinct_matches(second, first)) / 2
    assert links_module.count_sift_matches([first, second], ONE_PAIR) == [expected]
    assert expected > 5


def test_cues_share_one_decode_and_match_same_subject(tmp_path, tiny_backbone, monkeypatch):
    images = [
        create_texture(0),
        create_texture(0).rotate(20),
        create_texture(1),
        Image.new("RGB", (1, 700)),
    ]
    for index, image in enumerate(images):
        save_image(image, tmp_path / f"photos/{index}.png")
    decodes, decode = [], preparation.decode_image
    monkeypatch.setattr(
        preparation, "decode_image", lambda *args: decodes.append(1) or decode(*args)
    )
    photos, links = link_directory(
        tmp_path / "photos", tmp_path, tiny_backbone, ["sift", "colour", "time"]
    )
    assert len(decodes) == 4
    photo_indices = np.array([int(path[0]) for path in photos.photos["path"].to_pylist()])
    matches = dict(
        zip(map(frozenset, photo_indices[links.pairs].T), links.cues["sift"], strict=True)
    )
    assert matches[frozenset({0, 1})] > 50 > 10 > matches[frozenset({0, 2})]
    assert matches[frozenset({0, 3})] == 0
    assert np.isfinite(links.cues["colour"]).all()
    assert np.isnan(links.cues["time"]).all()


def test_time_and_gps_cues_match_real_photos(real_data, tmp_path, tiny_backbone):
    photos, links = link_directory(
        real_data / "trips/rome-day", tmp_path, tiny_backbone, ["time", "gps"]
    )
    rows = photos.photos.to_pylist()
    gaps = [(b["taken"] - a["taken"]).total_seconds() for a, b in itertools.combinations(rows, 2)]
    assert links.cues["time"] == pytest.approx(gaps)
    has_coordinates = ~np.isnan(links.cues["gps"])
    assert (len(gaps), has_coordinates.sum()) == (19 * 18 / 2, 16 * 15 / 2)

    model = SameLabelModel.fit(links.get_cues(slice(0)), np.empty(0, bool))
    pairs_by_time, pairs_by_time_and_embedding = (
        model.predict_probability(links.select_cue("time").cues),
        model.predict_probability(links.cues),
    )
    assert (np.diff(pairs_by_time[np.argsort(gaps)]) <= 0).all()
    assert pairs_by_time.max() > 0.9 > 0.5 > pairs_by_time.min()
    assert pairs_by_time_and_embedding[~has_coordinates] == pytest.approx(
        pairs_by_time[~has_coordinates]
    )
    is_near, is_far = links.cues["gps"] < 100, links.cues["gps"] > 1000
    assert is_near.any()
    assert (pairs_by_time_and_embedding[is_near] > pairs_by_time[is_near]).all()
    assert (
        pairs_by_time_and_embedding[is_far].mean()
        < pairs_by_time_and_embedding[is_near].mean() - 0.2
    )


def test_find_near_pairs_returns_nearest_by_embedding_and_time():
    vectors = np.random.default_rng(0).normal(size=(40, 8))
    expected = {(i, i + step) for step in (1, 2) for i in range(25 - step)}
    for i, row_values in enumerate(vectors):
        sorted_distances = sorted(set(range(40)) - {i}, key=lambda j: -row_values @ vectors[j])
        expected |= {tuple(sorted((i, j))) for j in sorted_distances[:8]}
    assert list(map(tuple, clustering.find_near_pairs(vectors, 25, 8).T)) == sorted(expected)


def test_blocked_search_finds_most_exact_neighbours(monkeypatch):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(60, 64)).repeat(20, axis=0) + 0.5 * random.normal(size=(1200, 64))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    monkeypatch.setattr(clustering, "BLOCK_SIZE", 2000)
    exact_pairs = set(map(tuple, clustering.find_near_pairs(vectors, 0, 10).T))
    monkeypatch.setattr(clustering, "BLOCK_SIZE", 150)
    approximate = clustering.find_near_pairs(vectors, 0, 10)
    assert len(exact_pairs & set(map(tuple, approximate.T))) > 0.8 * len(exact_pairs)
    assert (approximate[0] < approximate[1]).all()
