"""Compare words regardless of case and accents, in any script."""

import re
import unicodedata
from typing import NamedTuple

# The accents of Latin, Greek and Cyrillic, and the optional vowels of Hebrew and Arabic. Other
# marks, such as Devanagari's vowels, distinguish words.
ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
# Letters that have no Unicode decomposition.
LETTER_REPLACEMENTS = str.maketrans(
    dict(zip("øØłŁđĐðÐħĦ\N{LATIN SMALL LETTER DOTLESS I}", "oOlLdDdDhHi", strict=True))
    | {"ß": "ss", "ẞ": "SS", "æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th"}
)
# Scripts with no space between words, or with endings joined to them, as in Korean.
UNSPACED_SCRIPTS = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
# The patterns use the syntax of RE2, which is Arrow's regex engine.
WORD_SEPARATOR = r"[^\pL\pM\pN]"
WORD_BOUNDARY = f"(?:{WORD_SEPARATOR}|[{UNSPACED_SCRIPTS}])"


class Pattern(NamedTuple):
    """A pair of RE2 patterns, of which `exact` runs only on the texts that pass `prefilter`."""

    prefilter: str
    """Matches a superset of `exact`, and compiles 100 times as fast."""
    exact: str


def strip_accents(text: str) -> str:
    """Remove the accents from `text`. Case is kept, because it splits words in `XmasDinner`."""
    unaccented = ACCENTS.sub("", unicodedata.normalize("NFKD", text)).translate(LETTER_REPLACEMENTS)
    return unicodedata.normalize("NFC", unaccented)


def split_words(text: str) -> list[str]:
    """Split `text` into runs of letters and digits, and single symbols such as emoji."""
    spaced_text = (
        character
        if (category := unicodedata.category(character))[0] in "LMN"
        else f" {character} "
        if category == "So"
        else " "
        for character in text.replace("\N{VARIATION SELECTOR-16}", "")
    )
    return re.findall(rf"[{UNSPACED_SCRIPTS}]+|[^\s{UNSPACED_SCRIPTS}]+", "".join(spaced_text))


def normalize_word(word: str) -> str:
    """Return `word` in lower case without accents or punctuation, so it needs no regex escaping."""
    return "".join(split_words(strip_accents(word))).lower()


def create_word_pattern(key: str) -> Pattern:
    """Return a pattern that matches the normalized word `key` as a whole word.

    `cake` matches `Cakes`, `cake2` and `BigCake`, but not `pancake` or `x3cake7f`.
    """
    if key.isdecimal():
        return Pattern(key, rf"(?:^|\D)0*{key}(?:$|\D)")
    if re.match(rf"[{UNSPACED_SCRIPTS}]|\W", key):
        return Pattern(key, key)
    stem = key.removesuffix("s") if len(key) > 3 else key
    start = rf"(?:^|{WORD_BOUNDARY})\pN*(?i:{stem})|[\p{{Ll}}\pN]{stem.capitalize()}"
    plural = "(?i:s)?" if len(key) > 2 else ""
    digits = "" if key[-1].isdecimal() else r"\pN*"
    end = rf"$|{WORD_BOUNDARY}|\p{{Lu}}\p{{Ll}}"
    return Pattern(f"(?i){stem}", f"(?:{start}){plural}{digits}(?:{end})")


def create_prefix_pattern(key: str) -> Pattern:
    """Return a pattern that matches any word that starts with the normalized word `key`."""
    return Pattern(f"(?i){key}", f"(?i)(?:^|{WORD_BOUNDARY}){key}")


def create_phrase_pattern(text: str, prefix: str, suffix: str) -> Pattern:
    """Return a pattern for the words of `text` in order, between the regexes `prefix` and `suffix`.

    Any run of separators may lie between two words.
    """
    keys = [normalize_word(word) for word in split_words(text)]
    return Pattern(
        f"(?is){'.*'.join(keys)}", f"(?i){prefix}{f'{WORD_SEPARATOR}*'.join(keys)}{suffix}"
    )
