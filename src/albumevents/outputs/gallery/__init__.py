"""The gallery page: served live, written to disk, or exported for sharing."""
