"""Parse a query into dates and search terms."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from albumevents.errors import UserError
from albumevents.search.dates import Period, Span, extract_dates
from albumevents.search.patterns import normalize_word, split_words

MAX_LENGTH, MAX_TERMS = 500, 16
# In the languages of `dates.py`.
STOP_WORD_TEXT = """
    a an the and or of in on at to from for by with during my our his her their is are s
    photo photos picture pictures pics image images album albums taken all
    der die das den dem ein eine einem einer und im am auf mit von vom bei zum zur
    le la les l un une des du de d et dans sur avec au aux en el los las una del al y con
    il lo gli di da nel nella sul e o os as um uma do no na em com het een op met
"""
STOP_WORDS = frozenset(STOP_WORD_TEXT.split())
# The text encoder would treat these as part of the caption.
FILLER_PATTERN = re.compile(r'^show me |["“”„]', re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    """A normalized query, split into dates and terms."""

    text: str
    dates: dict[str, list[Period | Span]]
    """The interpretations of each date expression in `text`."""
    text_without_dates: str
    terms: list[str]
    """The normalized words, without stop words and duplicates."""

    @classmethod
    def parse(cls, raw_text: str) -> Self:
        """Parse `raw_text`, truncated to `MAX_LENGTH`. Raises `UserError` if it is blank."""
        text = unicodedata.normalize("NFKC", raw_text.encode(errors="replace").decode())
        if not (text := " ".join(text.split())[:MAX_LENGTH]):
            raise UserError('The query is empty: enter search terms, such as "a birthday cake".')
        dates, text_without_dates = extract_dates(FILLER_PATTERN.sub("", text))
        keys = dict.fromkeys(filter(None, map(normalize_word, split_words(text_without_dates))))
        terms = [key for key in keys if key not in STOP_WORDS]
        if dates and not terms:
            text_without_dates = ""
        return cls(
            text,
            dates,
            _strip_trailing_stop_words(text_without_dates) if dates else text_without_dates,
            terms[:MAX_TERMS],
        )

    def remove_terms(self, terms: Collection[str]) -> str:
        """Return the text without dates and `terms`: `a cake in Rome` minus `rome` is `a cake`."""
        return _strip_trailing_stop_words(
            " ".join(
                word
                for word in split_words(self.text_without_dates)
                if normalize_word(word) not in terms
            )
        )


def _strip_trailing_stop_words(text: str) -> str:
    """Remove the stop words left at the end of `text` after a date or name was removed."""
    return re.sub(rf"( ({'|'.join(STOP_WORDS)}))+$", "", text, flags=re.IGNORECASE)
