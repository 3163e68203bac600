"""Build the catalog: one row per photo, with its path, album, content hash, time and position."""
