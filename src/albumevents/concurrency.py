"""An ordered, lazy map over a thread pool."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    worker_count: int,
    max_pending: int,
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each of `items` in order, computed in a thread pool.

    At most `max_pending` results are running or buffered. Closing the generator cancels the calls
    that have not started.
    """
    pool = ThreadPoolExecutor(worker_count)
    try:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
