"""The per-user directory for converted models, prompt vectors and checksums."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """Return `$ALBUMEVENTS_CACHE`, or else the platform's cache directory for albumevents."""
    if configured_path := os.environ.get("ALBUMEVENTS_CACHE"):
        return Path(configured_path).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("albumevents")
