"""Keep the Flickr key out of the environment, which a scheduler stores with each job."""

import json
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import IO

PREFIX = "FLICKR_API_"
FILE_VARIABLE = "ALBUMEVENTS_CREDENTIALS_FILE"
_withheld: dict[str, str] = {}


def withhold_credentials(*, share_with_local_jobs: bool) -> None:
    """Remove the key and its secret from the environment that this process gives to its jobs.

    With `share_with_local_jobs`, they go to a temporary file that only this user can read, and
    that is deleted when the process ends.
    """
    _withheld.update({name: os.environ.pop(name) for name in os.environ if name.startswith(PREFIX)})
    if share_with_local_jobs and _withheld:
        os.environ[FILE_VARIABLE] = _write_credentials_file().name


def restore_credentials() -> None:
    """In a job on the submitting host, put the withheld variables back into the environment."""
    if path := os.environ.get(FILE_VARIABLE):
        os.environ.update(json.loads(Path(path).read_bytes()))


@cache
def _write_credentials_file() -> IO[str]:
    file = tempfile.NamedTemporaryFile("w", prefix="albumevents-")  # noqa: SIM115
    json.dump(_withheld, file)
    file.flush()
    return file
