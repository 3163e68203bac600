"""The file formats of photos and their metadata."""
