"""Edit an XMP file as text, so that all bytes outside the edits are preserved."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lxml import etree

from albumevents.library.formats.xmp import Element, SidecarError, Xmp

WHITESPACE = " \t\r\n"
# Sufficient for a parsed document, which is well formed and has no DOCTYPE.
TOKEN = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|(<(?:[^>"']++|"[^"]*"|'[^']*')*+>)""", re.DOTALL
)
ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""", re.ASCII)


class TextEdit(NamedTuple):
    start: int
    stop: int
    text: str = ""


class Span(NamedTuple):
    """The offsets of an element and its content. For `<a/>`, the last three are equal."""

    start: int
    content_start: int
    content_stop: int
    stop: int


class XmpEditor(Xmp):
    """Edits XMP as text. `plan_*` return edits, and `apply_edits` invalidates all elements."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        try:
            self.text = data.decode(self.encoding)
        except (LookupError, UnicodeError):
            self.text = ""
        if not self.text or self.text.encode(self.encoding) != data:
            raise SidecarError(f"cannot be re-encoded losslessly as {self.encoding}")
        newline = re.search(r"\r\n?|\n", self.text)
        self._newline = newline[0] if newline else "\n"
        self._spans: dict[Element, Span] = {}

    def apply_edits(self, edits: Iterable[TextEdit]) -> list[TextEdit]:
        """Apply the non-overlapping `edits`, and return the edits that undo them."""
        text, inverse_edits, offset = "", [], 0
        for start, stop, replacement in sorted(edits, key=lambda edit: edit[:2]):
            text += self.text[offset:start]
            inverse_edits.append(
                TextEdit(len(text), len(text) + len(replacement), self.text[start:stop])
            )
            text, offset = text + replacement, stop
        if inverse_edits:
            XmpEditor.__init__(self, (text + self.text[offset:]).encode(self.encoding))
        return inverse_edits

    def plan_removal(self, element: Element) -> TextEdit:
        """Plan to remove an element with its preceding whitespace: the inverse of `plan_append`."""
        span = self._get_span(element)
        return TextEdit(self._skip_whitespace_backwards(span.start), span.stop)

    def plan_attribute_removals(self, element: Element, names: Iterable[str]) -> list[TextEdit]:
        """Plan to remove the attributes `names`, given as `{namespace}name` or `xmlns:prefix`."""
        span, removed_names, edits = self._get_span(element), set(names), []
        for match in ATTRIBUTE.finditer(self.text, span.start, span.content_start):
            prefix, _, local_name = match[1].partition(":")
            if {match[1], f"{{{element.nsmap.get(prefix)}}}{local_name}"} & removed_names:
                edits.append(TextEdit(*match.span()))
        return edits

    def plan_append(self, parent: Element, lines: Iterable[str]) -> TextEdit:
        """Append `lines` to the content of `parent`, indented like its last child."""
        last_child = next(parent.iterchildren("*", reversed=True), None)
        start = self._get_span(parent if last_child is None else last_child).start
        indent = re.split(r"[\r\n]", self.text[self._skip_whitespace_backwards(start) : start])[-1]
        prefix = self._newline + indent + (" " if last_child is None else "")
        end = self._skip_whitespace_backwards(self._get_span(parent).content_stop)
        return TextEdit(end, end, self._escape_non_ascii("".join(prefix + line for line in lines)))

    def plan_content(self, element: Element, content: str = "") -> TextEdit:
        """Replace the content of `element`. A self-closing element gets an end tag."""
        span, content = self._get_span(element), self._escape_non_ascii(content)
        if span.content_start < span.stop:
            return TextEdit(span.content_start, span.content_stop, content)
        name = ":".join(filter(None, [element.prefix, etree.QName(element).localname]))
        return TextEdit(span.stop - len("/>"), span.stop, f">{content}</{name}>")

    def _get_span(self, element: Element) -> Span:
        if not self._spans:
            elements = self.rdf.getroottree().iter("*")
            open_elements: list[tuple[Element, int, int]] = []
            for tag in (token for token in TOKEN.finditer(self.text) if token[1]):
                if tag[0].endswith("/>"):
                    self._spans[next(elements)] = Span(tag.start(), tag.end(), tag.end(), tag.end())
                elif tag[0].startswith("</"):
                    closed_element, start, content_start = open_elements.pop()
                    self._spans[closed_element] = Span(start, content_start, *tag.span())
                else:
                    open_elements.append((next(elements), *tag.span()))
        return self._spans[element]

    def _escape_non_ascii(self, text: str) -> str:
        """Outside Unicode encodings, use character references: some readers assume UTF-8."""
        is_unicode = self.encoding.lower().startswith("utf")
        return text if is_unicode else text.encode("ascii", "xmlcharrefreplace").decode()

    def _skip_whitespace_backwards(self, offset: int) -> int:
        while offset and self.text[offset - 1] in WHITESPACE:
            offset -= 1
        return offset
