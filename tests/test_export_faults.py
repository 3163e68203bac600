"""Exports that are killed or run out of room, and the same command run again."""

import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from itertools import count

import pytest
from export_support import ROME, create_photo, create_results, create_two_albums, hash_files
from faults import mount_small_drive
from metadata_support import build_xmp_packet

from albumevents.cli import main
from albumevents.errors import UserError
from albumevents.exports.folders import export_folders
from albumevents.exports.gallery import export_gallery
from albumevents.exports.selection import select
from albumevents.storage.partial_files import remove_stale_temp_files

pytestmark = pytest.mark.slow

KINDS = {"folders": export_folders, "gallery": export_gallery}
# For each input n, a fork runs the command and is killed at its nth directory entry change.
KILL_SCRIPT = """
import os, signal, sys
import albumevents.exports.folders, albumevents.exports.gallery
from albumevents.cli import main

def kill_at_change(event, arguments):
    global remaining
    is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
    if is_change and (remaining := remaining - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    if not (child := os.fork()):
        remaining, sys.stdout = int(line), sys.stderr
        sys.addaudithook(kill_at_change)
        os._exit(main(sys.argv[1:]))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize(("kind", "stride"), [("folders", 1), ("gallery", 4)])
def test_killed_export_leaves_complete_files_and_resumes(tmp_path, kind, stride):
    root, output_directory, start = (
        create_two_albums(tmp_path / "photos"),
        tmp_path / "out",
        tmp_path / "start",
    )
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet())
    KINDS[kind](select(create_results(root)), start)
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet() + b"\n")
    create_photo(root / "Rome/IMG_1.jpg", 20, ROME + timedelta(hours=1))
    create_photo(root / "Rome/IMG_2.jpg", 22, ROME)
    create_photo(root / "New/a.jpg", 21)
    results, originals = create_results(root, albums={"Ski": "Snow"}), hash_files(root)
    selection = select(results)
    KINDS[kind](selection, shutil.copytree(start, tmp_path / "undisturbed"))
    expected = hash_files(tmp_path / "undisturbed")

    command = [
        sys.executable,
        "-c",
        KILL_SCRIPT,
        "export",
        "--results",
        results,
        kind,
        output_directory,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as fork_server:
        for step in count(0, stride):
            shutil.copytree(start, output_directory)
            print(step, file=fork_server.stdin, flush=True)
            if (code := int(fork_server.stdout.readline())) != -signal.SIGKILL:
                break
            assert set(hash_files(output_directory).values()) <= {
                *expected.values(),
                *hash_files(start).values(),
            }
            remove_stale_temp_files.cache_clear()  # As in a new process.
            KINDS[kind](selection, output_directory)
            assert hash_files(output_directory) == expected, step
            assert {path.name for path in output_directory.glob(".*/*")} == {"export.jsonl", "lock"}
            assert all(
                any(path.iterdir()) for path in output_directory.rglob("*") if path.is_dir()
            ), step
            shutil.rmtree(output_directory)
    assert (code, hash_files(output_directory), hash_files(root)) == (0, expected, originals)
    assert step > 10


@pytest.mark.parametrize("kind", KINDS)
def test_export_reports_full_drive(tmp_path, kind, capsys):
    root = create_two_albums(tmp_path / "photos")
    for index in range(12):
        create_photo(root / f"{index}/a.jpg", 20 + index)
    results, originals = create_results(root), hash_files(root)
    KINDS[kind](select(results), tmp_path / "undisturbed")
    expected = hash_files(tmp_path / "undisturbed")
    with mount_small_drive(tmp_path / "drive", "1m") as drive:
        output_directory = drive / "out"
        command = ["export", "--results", str(results), kind, str(output_directory)]

        def fill_drive(*_):
            with (
                (drive / "filler").open("ab", 0) as padding_file,
                pytest.raises(OSError, match="space"),
            ):
                padding_file.writelines([bytes(2**20)] * 2)

        fill_drive()
        assert main(command) == 1
        assert "free disk space, or select fewer photos" in capsys.readouterr().err
        assert not output_directory.exists()

        (drive / "filler").unlink()
        with pytest.raises(OSError, match=f"No space left on device: '{output_directory}'"):
            KINDS[kind](select(results), output_directory, progress=fill_drive)
        assert hash_files(output_directory).items() < expected.items()

        (drive / "filler").unlink()
        assert main(command) == 0
        assert (hash_files(output_directory), hash_files(root)) == (expected, originals)
        with pytest.raises(UserError, match="export copies instead"):
            export_folders(select(results), drive / "links", link="hard")
