"""Scan a directory and extract its features through the package, without Snakemake.

python benchmarks/through_python.py DIRECTORY RESULTS THREADS NETWORK
"""

import sys
from pathlib import Path

from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_catalog
from albumevents.features.fetch import fetch_backbone
from albumevents.library.catalog.scan import scan_directory

directory, results, threads = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
catalog = scan_directory(directory, cache=results / "scan_cache", threads=threads).catalog
features = create_embedding_features([fetch_backbone(sys.argv[4], setting="image_feature")])
extract_catalog(
    catalog, directory, features, store=results / "features", threads=threads, device="cpu"
)
