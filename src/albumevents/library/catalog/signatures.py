"""Store the signatures that files had when a scan hashed them, so extraction need not rehash."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from albumevents.storage.shards import ShardWriter, list_shards, read_shards

DIRECTORY_NAME = "signatures"
SCHEMA = pa.schema({"photo_hash": pa.string(), "signature": pa.int64()})


def write_signatures(scan_cache: Path, signatures: dict[str, int]) -> None:
    """Replace the stored signatures by `signatures`, keyed by photo hash, unless it is empty."""
    if signatures:
        for shard in list_shards(directory := scan_cache / DIRECTORY_NAME):
            shard.unlink(missing_ok=True)
        table = pa.table([list(signatures), list(signatures.values())], schema=SCHEMA)
        with ShardWriter(directory) as writer:
            for batch in table.to_batches(max_chunksize=2**16):
                writer.add(pa.table(batch))


def read_signatures(scan_cache: Path) -> Iterator[pa.Table]:
    """Yield the stored signatures as tables of `SCHEMA`."""
    return (shard for _, shard in read_shards(scan_cache / DIRECTORY_NAME))
