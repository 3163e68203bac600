"""Prepare batches of photos in worker processes, encode them in threads, and store the results.

Each thread takes one batch at a time through both steps, in its own slot of shared memory. On a CPU
there is one thread for each core, so a core either decodes or runs the model. A GPU adds threads
that wait for it while the workers continue.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import pyarrow as pa

from albumevents.concurrency import map_with_prefetch
from albumevents.errors import UnreadablePhotoError
from albumevents.features.device import Device
from albumevents.features.preparation import BatchPreparer, PhotoTask, SharedBatch, SourcePhoto
from albumevents.features.store import FeatureSpace, FeatureStore, create_store_table
from albumevents.progress import AdviceFormatter, create_progress_bar
from albumevents.workers import SharedMemory, WorkerKilledError, WorkerPool

# Batches are sized to keep a core busy this long, which amortizes the cost of dispatching one.
TARGET_BATCH_SECONDS = 1.0
MIN_BATCH_SIZE = 2
# Finished batches that may wait, for each thread, while a shard is written or a photo is slow.
QUEUED_BATCHES_PER_THREAD = 3


class Extractor(Protocol):
    @property
    def space(self) -> FeatureSpace: ...

    @property
    def runtime(self) -> str:
        """The runtime name that each shard records."""

    @property
    def decode_side(self) -> int:
        """The minimum width and height, in pixels, at which a photo must be decoded."""

    @property
    def prepare(self) -> Callable[[SourcePhoto], Any]:
        """Reduces one photo to the input of `encode`. It is pickled for the worker processes."""

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of the uint8 arrays from `prepare`, if fixed. Such arrays are not pickled."""

    def encode(self, prepared: Any) -> pa.Array:
        """Return a value for each photo. It is called from several threads at once.

        `prepared` is a list, or with `input_shape` one array that is valid until this returns.
        If it raises `UnreadablePhotoError`, each photo is tried alone.
        """


class ExtractionPipeline:
    def __init__(
        self, extractors: Sequence[Extractor], device: Device, root: Path, library_size: int
    ) -> None:
        self.extractors, self.device, self.root = extractors, device, root
        self.library_size = library_size
        self.failures: dict[str, UnreadablePhotoError] = {}
        """The error for each failed photo, by photo hash."""
        self._batch_size = min(MIN_BATCH_SIZE, device.batch_size)
        self._idle_slots: SimpleQueue[BatchPreparer] = SimpleQueue()

    def run(
        self,
        tasks: Iterator[PhotoTask],
        task_count: int,
        store: Path,
        advice: AdviceFormatter | None = None,
    ) -> None:
        """Add the features of `tasks` to `store`, in order. An error keeps the earlier batches."""
        thread_count = self.device.concurrent_batch_count
        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    FeatureStore(store, extractor.space).create_writer(extractor.runtime)
                )
                for extractor in self.extractors
            ]
            memory = self._allocate_slots(
                stack, thread_count, min(self.device.batch_size, task_count)
            )
            pool = WorkerPool(min(self.device.threads, task_count), self.library_size, memory)
            results = map_with_prefetch(
                partial(self._process_batch, pool),
                self._iterate_batches(tasks, task_count),
                worker_count=thread_count,
                max_pending=thread_count * QUEUED_BATCHES_PER_THREAD,
            )
            stack.enter_context(closing(results))
            stack.callback(pool.close)  # This runs first, so that no thread waits for a worker.
            progress = stack.enter_context(
                create_progress_bar("Encoding photos", task_count, advice=advice)
            )
            for photo_count, tables in results:
                for extractor_index, table in tables:
                    writers[extractor_index].add(table)
                progress.update(photo_count)

    def _iterate_batches(
        self, tasks: Iterator[PhotoTask], remaining_count: int
    ) -> Iterator[list[PhotoTask]]:
        """Yield batches of the current size, and smaller ones at the end to keep all cores busy."""
        while remaining_count:
            fair_size = max(MIN_BATCH_SIZE, remaining_count // (2 * self.device.threads))
            size = min(self._batch_size, fair_size, remaining_count)
            yield list(islice(tasks, size))
            remaining_count -= size

    def _allocate_slots(self, stack: ExitStack, slot_count: int, row_count: int) -> SharedMemory:
        slots: list[list[SharedBatch | None]] = [[] for _ in range(slot_count)]
        offset = 0
        for slot in slots:
            for extractor in self.extractors:
                if extractor.input_shape is None:
                    slot.append(None)
                    continue
                slot.append(SharedBatch(offset, (row_count, *extractor.input_shape)))
                offset += row_count * math.prod(extractor.input_shape)
        memory = stack.enter_context(SharedMemory.allocate(offset))
        decode_side = max(extractor.decode_side for extractor in self.extractors)
        functions = [extractor.prepare for extractor in self.extractors]
        for slot in slots:
            self._idle_slots.put(BatchPreparer(self.root, decode_side, functions, slot, memory))
        return memory

    def _process_batch(
        self, pool: WorkerPool, tasks: list[PhotoTask]
    ) -> tuple[int, list[tuple[int, pa.Table]]]:
        """Return the number of photos, and store rows with the index of their extractor."""
        slot = self._idle_slots.get()
        try:
            start = time.monotonic()
            outcomes = self._prepare_batch(pool, slot, tasks)
            prepare_seconds = time.monotonic() - start
            prepared_rows = {}
            for row, outcome in enumerate(outcomes):
                if isinstance(outcome, UnreadablePhotoError):
                    self.failures[tasks[row].photo_hash] = outcome
                else:
                    prepared_rows[row] = outcome
            tables = list(self._encode_batch(slot, tasks, prepared_rows))
            seconds = time.monotonic() - start if self.device.kind == "cpu" else prepare_seconds
        finally:
            self._idle_slots.put(slot)
        size = round(TARGET_BATCH_SECONDS * len(tasks) / seconds / MIN_BATCH_SIZE) * MIN_BATCH_SIZE
        self._batch_size = min(max(size, MIN_BATCH_SIZE), self.device.batch_size)
        return len(tasks), tables

    def _prepare_batch(
        self, pool: WorkerPool, slot: BatchPreparer, tasks: list[PhotoTask]
    ) -> list[list[Any] | UnreadablePhotoError]:
        try:
            return pool.call(slot.prepare_photos, tasks)
        except WorkerKilledError:
            return [
                self._prepare_single_photo(pool, slot, task, row) for row, task in enumerate(tasks)
            ]

    def _prepare_single_photo(
        self, pool: WorkerPool, slot: BatchPreparer, task: PhotoTask, row: int
    ) -> list[Any] | UnreadablePhotoError:
        try:
            return pool.call(slot.prepare_photos, [task], row)[0]
        except WorkerKilledError as error:
            return error.to_photo_error()

    def _encode_batch(
        self, slot: BatchPreparer, tasks: list[PhotoTask], prepared_rows: dict[int, list[Any]]
    ) -> Iterator[tuple[int, pa.Table]]:
        for index, shared_batch in enumerate(slot.shared_batches):
            if not (selected := [row for row in prepared_rows if tasks[row].is_needed[index]]):
                continue
            inputs: Any = [prepared_rows[row][index] for row in selected]
            if shared_batch:
                array = shared_batch.get_array(slot.memory)
                # Slicing does not copy the array.
                inputs = array[: len(tasks)] if len(selected) == len(tasks) else array[selected]
            hashes = [tasks[row].photo_hash for row in selected]
            for table in self._encode_inputs(self.extractors[index], hashes, inputs):
                yield index, table

    def _encode_inputs(
        self, extractor: Extractor, hashes: list[str], inputs: Any
    ) -> Iterator[pa.Table]:
        try:
            values = extractor.encode(inputs)
        except UnreadablePhotoError as error:
            if len(hashes) == 1:
                self.failures[hashes[0]] = error
                return
            for row, photo_hash in enumerate(hashes):
                yield from self._encode_inputs(extractor, [photo_hash], inputs[row : row + 1])
        else:
            yield create_store_table(hashes, values)
