"""Encode photos and text as feature vectors, and store them. Independent of Snakemake."""
