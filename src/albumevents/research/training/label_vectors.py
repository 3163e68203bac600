"""A vector for each event's name (v_y in eq. 4 of Guo et al.), and the word vector files for it."""

import bz2
import gzip
import io
import logging
import lzma
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from albumevents.errors import UserError, summarize_error
from albumevents.features.download import download_file
from albumevents.features.phrases import format_prompts
from albumevents.features.prompts import PromptVectors
from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.storage.arrays import Floats, normalize_vectors

log = logging.getLogger(__name__)

TEXT_TOWER = "text"
RELEASES_URL = "https://github.com/RaRe-Technologies/gensim-data/releases/download"
# From list.json in that repository, whose releases are immutable.
MD5_CHECKSUMS = {
    "conceptnet-numberbatch-17-06-300": "fd642d457adcd0ea94da0cd21b150847",
    "fasttext-wiki-news-subwords-300": "de2bb3a20c46ce65c9c131e1ad9a77af",
    "glove-twitter-25": "50db0211d7e7a2dcd362c6b774762793",
    "glove-twitter-50": "c168f18641f8c8a00fe30984c4799b2b",
    "glove-twitter-100": "b04f7bed38756d64cf55b58ce7e97b15",
    "glove-twitter-200": "e52e8392d1860b95d5308a525817d8f9",
    "glove-wiki-gigaword-50": "c289bc5d7f2f02c6dc9f2f9b67641813",
    "glove-wiki-gigaword-100": "40ec481866001177b8cd4cb0df92924f",
    "glove-wiki-gigaword-200": "59652db361b7a87ee73834a6c391dfc1",
    "glove-wiki-gigaword-300": "29e9329ac2241937d55b852e8284e89b",
    "word2vec-google-news-300": "a5e5354d40acb95f9ec66d5977d140ef",
    "word2vec-ruscorpora-300": "9bdebdc8ae6d17d20839dd9b5af10bc4",
}
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
CHUNK_BYTES = 2**20
NUMBER_PATTERN = re.compile(rb"[-+]?\.?\d[-+.\deE]*")


def compute_label_vectors(events: Sequence[str], source: str, prompts: PromptVectors) -> Floats:
    """Return a unit vector for each event. `source` is `text`, a path or a gensim-data set."""
    if source == TEXT_TOWER:
        rows = [
            prompts.texts.index(format_prompts(normalize_event_name(event))[0]) for event in events
        ]
        return prompts.vectors[rows]
    spellings = {
        form for event in events for word in _tokenize_event(event) for form in _get_spellings(word)
    }
    words = _load_word_vectors(source, spellings)
    vectors = np.array(
        [
            np.mean(
                [_get_word_vector(words, word, event) for word in _tokenize_event(event)], axis=0
            )
            for event in events
        ]
    )
    return normalize_vectors(vectors)


def _tokenize_event(event: str) -> list[str]:
    # word2vec's Google News set omits the most frequent stop words.
    words = re.findall(r"\w+", re.sub(r"['\u2019]s\b", "", normalize_event_name(event)))
    return [word for word in words if word not in ("a", "and", "of", "to")] or [event]


def _get_spellings(word: str) -> tuple[str, ...]:
    return word, word.capitalize(), word.upper()


def _get_word_vector(words: Mapping[str, Floats], word: str, event: str) -> Floats:
    for spelling in _get_spellings(word):
        if spelling in words:
            return words[spelling]
    raise UserError(
        f"The word vectors lack `{word}`, of the event `{event}`: "
        f"rename the event, or set `label_vectors={TEXT_TOWER}`."
    )


def _load_word_vectors(source: str, words: set[str]) -> dict[str, Floats]:
    path = Path(source) if Path(source).is_absolute() else fetch_word_vectors(source)
    try:
        return read_word_vectors(path, words)
    except Exception as error:
        raise UserError(
            f"Cannot load the word vectors {path} ({summarize_error(error)}): "
            "set `label_vectors` to a file in the format of word2vec or GloVe."
        ) from error


def fetch_word_vectors(name: str) -> Path:
    """Return the path of the gensim-data set `name`, and download it unless it is cached.

    The cache is `$GENSIM_DATA_DIR`, or `~/gensim-data`. Raises `UserError` for an unknown `name`,
    a failed download or a checksum mismatch.
    """
    directory = Path(os.environ.get("GENSIM_DATA_DIR") or "~/gensim-data").expanduser() / name
    path = directory / f"{name}.gz"
    if path.exists():
        return path
    if name not in MD5_CHECKSUMS:
        raise UserError(
            f"`label_vectors` is {name!r}: expected `text`, a file, or one of "
            f"{', '.join(MD5_CHECKSUMS)}."
        )
    log.info("Downloading the word vectors %s to %s.", name, directory)
    try:
        # gensim imports the set's `__init__.py` from this directory. albumevents never does.
        for file_name, md5 in ((path.name, MD5_CHECKSUMS[name]), ("__init__.py", None)):
            url = f"{RELEASES_URL}/{name}/{file_name}"
            download_file(url, directory / file_name, setting="label_vectors", md5=md5)
    finally:
        with suppress(OSError):  # gensim would take an empty directory for a complete download.
            directory.rmdir()
    return path


def read_word_vectors(path: Path, words: Collection[str]) -> dict[str, Floats]:
    """Stream the file at `path`, and return the vectors of those `words` that it contains.

    The format is detected from the content, because all gensim-data sets end in `.gz`.
    """
    with path.open("rb") as file:
        start = file.read(8)
    opener = next((opener for magic, opener in OPENERS.items() if start.startswith(magic)), open)
    requested_words, vectors, row_count = {word.encode() for word in words}, dict[str, Floats](), 0
    with opener(path, "rb") as file:
        word_count, dimensions, is_text = _read_header(file)
        for word, values in (
            _iter_text_rows(file) if is_text else _iter_binary_rows(file, dimensions)
        ):
            row_count += 1
            if word in requested_words:
                vector = np.array(values.split()) if is_text else np.frombuffer(values, "<f4")
                if len(vector) == dimensions:  # A few of GloVe's words have spaces in them.
                    vectors.setdefault(word.decode(), vector.astype(np.float32))
    if row_count < word_count:
        raise ValueError(f"the file ends after {row_count} of its {word_count} words")
    return vectors


def _read_header(file: io.BufferedIOBase) -> tuple[int, int, bool]:
    """Return the declared word count, the dimensions and `is_text`, and seek to the first row."""
    start = len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0
    file.seek(start)
    fields = file.readline(CHUNK_BYTES).split()
    word_count, dimensions = 0, len(fields) - 1
    if has_header := len(fields) == 2 and all(field.isdigit() for field in fields):
        word_count, dimensions = map(int, fields)
        start, fields = file.tell(), file.readline(CHUNK_BYTES).split()
    file.seek(start)
    is_text = len(fields) > 1 and all(map(NUMBER_PATTERN.fullmatch, fields[1:]))
    if not (is_text or has_header):
        raise ValueError("the file starts with neither a header nor a word and its vector")
    if is_text and len(fields) - 1 != dimensions:
        raise ValueError(
            f"the header declares {dimensions} dimensions, and the first vector has "
            f"{len(fields) - 1}"
        )
    return word_count, dimensions, is_text


def _iter_text_rows(file: io.BufferedIOBase) -> Iterator[tuple[bytes, bytes]]:
    for line in file:
        if len(parts := line.split(maxsplit=1)) == 2:
            yield parts[0], parts[1]


def _iter_binary_rows(file: io.BufferedIOBase, dimensions: int) -> Iterator[tuple[bytes, bytes]]:
    row_pattern, buffer = re.compile(rb"\n?([^ ]*) (.{%d})" % (4 * dimensions), re.DOTALL), b""
    while chunk := file.read(CHUNK_BYTES):
        buffer, end = buffer + chunk, 0
        while match := row_pattern.match(buffer, end):
            end = match.end()
            yield match[1], match[2]
        buffer = buffer[end:]
