"""Background threads that load edits and finished runs, and write the corrected tables."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from albumevents.server.library import LiveLibrary

POLL_SECONDS = 0.25
# The tables are written after this long without a correction.
DEBOUNCE_SECONDS = 2
RETRY_SECONDS = 30


@contextmanager
def run_background_tasks(library: LiveLibrary) -> Iterator[None]:
    """Keep `library` and its tables up to date within the block, and flush the tables on exit."""
    stop_event = threading.Event()

    def poll_results() -> None:
        while not stop_event.wait(POLL_SECONDS):
            library.load_new_results()
            library.get_current_view()

    def write_when_idle() -> None:
        version, next_write_time = "", 0.0
        while not stop_event.wait(POLL_SECONDS):
            if (current_version := library.loaded.view.version) != version:
                version, next_write_time = current_version, time.monotonic() + DEBOUNCE_SECONDS
            elif time.monotonic() >= next_write_time:
                next_write_time = time.monotonic() + (
                    DEBOUNCE_SECONDS if library.write_tables() else RETRY_SECONDS
                )

    threads = [
        threading.Thread(target=target, daemon=True) for target in (poll_results, write_when_idle)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop_event.set()
        if not library.tables_current:
            _flush_tables(library, threads[-1])


def _flush_tables(library: LiveLibrary, writer: threading.Thread) -> None:
    print("Your corrections are saved. Writing the tables.", file=sys.stderr)
    writer.join()
    library.write_tables()
    if not library.tables_current:  # Under `limit` or in quick mode, it may take two steps.
        library.load_new_results()
        library.write_tables()
    if not library.tables_current:
        fallback = "The next run or the next `albumevents serve` will write the tables."
        print(library.get_status()["problem"] or fallback, file=sys.stderr)
