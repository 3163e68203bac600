"""Search a library's albums and photos by content, names, places and dates."""

from pathlib import Path

from threadpoolctl import threadpool_limits

from albumevents.search.searcher import AlbumMatch, Matches, PhotoMatch, Searcher

__all__ = ["AlbumMatch", "Matches", "PhotoMatch", "Searcher", "search"]


def search(query: str, results: Path | str = "results", *, top: int = 10) -> Matches:
    """Return the `top` albums and photos for `query` in the results directory `results`.

    It reads stored features one shard at a time, opens no photo and never saves the query. Raises
    `UserError` if `query` is empty, `top` is less than 1 or the results are incomplete.
    """
    # The matrix products are small, so BLAS threads would mostly wait for each other.
    with threadpool_limits(1):
        return Searcher.open(results).search(query, top=top)
