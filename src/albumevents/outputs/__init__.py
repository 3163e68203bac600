"""User-facing outputs: the tables, the gallery and the sidecars."""
