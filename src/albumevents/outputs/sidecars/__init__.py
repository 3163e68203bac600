"""Labels as XMP tags beside the photos, for photo managers to read."""
