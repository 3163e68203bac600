"""`albumevents serve`: listen, print the address, and open the browser."""

import errno
import html
import logging
import os
import re
import secrets
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from waitress.server import create_server

from albumevents.errors import UserError
from albumevents.server.app import MAX_BODY_BYTES, create_app
from albumevents.server.background import run_background_tasks
from albumevents.server.library import LiveLibrary
from albumevents.server.results import find_served_directory
from albumevents.storage.layout import SECRET, WORK

LOOPBACK, ANY_ADDRESS, DEFAULT_PORT = "127.0.0.1", "0.0.0.0", 8484
# A browser opens six connections, and a paused video may keep one waiting.
THREAD_COUNT = 12


def serve(results: Path | str, *, host: str, port: int | None, browser: bool) -> None:
    """Serve `results` until Ctrl-C. `port` defaults to `DEFAULT_PORT`, or any free one."""
    results = find_served_directory(Path(results).expanduser().resolve())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        # waitress would log the secret, and the page already shows a run's warnings.
        for name, level in (("waitress", logging.CRITICAL), ("albumevents", logging.ERROR)):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        listener = stack.enter_context(open_listener(host, port))
        library, secret = LiveLibrary(results), load_or_create_secret(results / SECRET)
        library.warm_caches()
        bound_address, port = listener.getsockname()
        names = list_allowed_hosts(host, bound_address)
        server = create_server(
            create_app(library, secret, names),
            sockets=[listener],
            threads=THREAD_COUNT,
            max_request_body_size=2 * MAX_BODY_BYTES,  # The app rejects smaller excesses.
            ident="albumevents",
        )
        stack.enter_context(run_background_tasks(library))
        print(address := f"http://{names[0]}:{port}/{secret}/", flush=True)
        print("Open that address. Ctrl-C stops the server.", file=sys.stderr)
        if browser:
            page = stack.enter_context(create_redirect_page(address, results / WORK))
            threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        server.run()


def open_listener(host: str, port: int | None) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or raise `UserError`."""
    if not host:  # An unset shell variable gives this, which would bind every address.
        raise UserError(f"--host is empty: omit it, or pass {ANY_ADDRESS} for a home network.")
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise UserError(
                f"Cannot listen on {host} ({str(error.strerror).partition(' (')[0]}): pass an "
                f"IPv4 address of this computer or {ANY_ADDRESS} as --host, and a --port from "
                "1024 up."
            ) from None
        if port is not None:
            raise UserError(
                f"Port {port} is in use: pass another --port, or 0 for any free port."
            ) from None
    return socket.create_server((host, 0))


def list_allowed_hosts(host: str, bound_address: str) -> list[str]:
    """Return the allowed `Host` names for `--host`. The first is the one in the printed URL."""
    if bound_address != ANY_ADDRESS:
        return [host.lower(), bound_address, "localhost"]
    interfaces = psutil.net_if_addrs().values()
    addresses = [
        entry.address
        for interface in interfaces
        for entry in interface
        if entry.family == socket.AF_INET
    ]
    name = socket.gethostname().lower()
    return [
        *sorted(addresses, key=LOOPBACK.__eq__),
        "localhost",
        name,
        f"{name.partition('.')[0]}.local",
    ]


def load_or_create_secret(path: Path) -> str:
    """Return the URL secret. It persists in `path` if no other user can read that file."""
    secret = secrets.token_hex(16)
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            if re.fullmatch(b"[0-9a-f]{32}", stored := file.read()):
                return stored.decode()
            file.seek(0)
            file.write(secret.encode())
            file.truncate()
    return secret


@contextmanager
def create_redirect_page(address: str, work_directory: Path) -> Iterator[Path]:
    """Yield a private HTML file that redirects to `address`, to keep that off command lines.

    `work_directory` is preferred, because a sandboxed browser has its own temporary directory.
    """
    stored = work_directory.parent / SECRET
    is_private = (
        os.access(work_directory, os.W_OK) and stored.exists() and not stored.stat().st_mode & 0o077
    )
    with tempfile.NamedTemporaryFile(
        "w", suffix=".html", dir=work_directory if is_private else None
    ) as file:
        file.write(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">\n')
        file.flush()
        yield Path(file.name)
