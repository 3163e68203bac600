"""Tables as Markdown and LaTeX, and the LaTeX that places a figure. Neither needs a package."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

LATEX_ESCAPES = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    **{
        character: f"{{{character}}}" for character in "[]*"
    },  # After `\\`, these would start its argument.
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
}
# The characters of a row that fit one column of two, in small type.
COLUMN_CHARACTERS = 56


@dataclass(frozen=True)
class Table:
    """A captioned table that can be rendered as Markdown or LaTeX."""

    name: str
    caption: str
    rows: pd.DataFrame
    names: Mapping[str, str]
    """The headers of the leading columns, which are printed unchanged."""
    figures: Mapping[str, str] = field(default_factory=dict)
    """The headers of the percentage columns, with the SD in `<column>_sd` and the best in bold.

    A column with `_low` and `_high` is followed by that interval.
    """
    notes: Sequence[str] = ()
    across: bool = False
    """Whether the best value is marked in each row instead of each column."""
    within: str | None = None
    """A column that groups the rows, with the best value marked in each group."""
    after: Mapping[str, str] = field(default_factory=dict)
    """The headers of the columns of text that follow the figures."""

    def to_markdown(self) -> str:
        header, *body = self._format_cells(_escape_markdown, "**{}**".format)
        rule = ["---" if left else "---:" for left in self._get_left_alignment(len(header))]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
        notes = (f"- {_escape_markdown(note)}" for note in (self.caption, *self.notes))
        return "\n".join([*lines, "", *notes, ""])

    def to_latex(self, run: str) -> str:
        """Return the table as LaTeX, labelled with `run`, with its notes as comments."""
        plain_cells = self._format_cells(str, str)
        widths = [max(map(len, column)) for column in zip(*plain_cells, strict=True)]
        kind = "table*" if sum(widths) + 2 * len(widths) > COLUMN_CHARACTERS else "table"
        columns = (
            "r" if not left else "l" if width < COLUMN_CHARACTERS else r"p{0.5\linewidth}"
            for left, width in zip(self._get_left_alignment(len(widths)), widths, strict=True)
        )
        header, *body = (
            " & ".join(row) + r" \\"
            for row in self._format_cells(escape_latex, r"\textbf{{{}}}".format, r"\phantom{0}")
        )
        lines = [f"% {' '.join(note.split())}" for note in self.notes]
        lines += [rf"\begin{{{kind}}}", r"\centering\small\setlength{\tabcolsep}{4pt}"]
        lines += [_format_caption(self.caption, f"tab:{run}-{self.name}"), r"\smallskip"]
        lines += [rf"\begin{{tabular}}{{{''.join(columns)}}}", r"\hline", header, r"\hline"]
        return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", rf"\end{{{kind}}}", ""])

    def _get_left_alignment(self, columns: int) -> list[bool]:
        is_text = [not pd.api.types.is_numeric_dtype(self.rows[name]) for name in self.names]
        return is_text + [False] * (columns - len(is_text))

    def _format_cells(
        self, escape: Callable[[str], str], bold: Callable[[str], str], pad: str = ""
    ) -> list[list[str]]:
        rows = self.rows.reset_index(drop=True)
        columns = [
            [escape(text) for text in (header, *rows[name].fillna("").map(str))]
            for name, header in self.names.items()
        ]
        # Values that round equally are all bold.
        rounded = (
            rows[list(self.figures)]
            .astype(float)
            .map(lambda fraction: float(_format_percent(fraction)))
        )
        is_best = rounded.eq(rounded.max(axis=int(self.across)), axis=int(not self.across))
        if self.within:
            is_best = rounded.eq(rounded.groupby(rows[self.within]).transform("max"))
        for name, header in self.figures.items():
            cells, deviations = [escape(header)], rows.get(f"{name}_sd", pd.Series()).dropna()
            digits = max(map(len, map(_format_percent, deviations)), default=0)
            for index, row in rows.iterrows():
                figure, standard_deviation = _format_percent(row[name]), row.get(f"{name}_sd")
                cell = bold(figure) if is_best.loc[index, name] else figure
                if pd.notna(standard_deviation):  # Padded, so that the values stay aligned.
                    deviation = _format_percent(standard_deviation)
                    cell += f" {escape('±')} {pad * (digits - len(deviation))}{deviation}"
                cells.append(cell if pd.notna(row[name]) else "--")
            columns.append(cells)
            if f"{name}_low" in rows:
                ends = zip(rows[f"{name}_low"], rows[f"{name}_high"], strict=True)
                intervals = (
                    f"{_format_percent(low)} to {_format_percent(high)}" for low, high in ends
                )
                columns.append([escape("95% interval"), *intervals])
        columns += [[*map(escape, (header, *rows[name]))] for name, header in self.after.items()]
        return [list(row) for row in zip(*columns, strict=True)]


def format_percent_note(seeds: int) -> str:
    """Return the caption suffix that gives the unit and the number of `seeds`."""
    return f"(%, mean ± SD over {seeds} seeds)" if seeds > 1 else "(%, one seed)"


def format_range(counts: Iterable[int]) -> str:
    """Format the range of `counts`, such as `3 to 5`, or the one value if all are equal."""
    ordered = sorted(counts)
    return " to ".join(map(str, dict.fromkeys([ordered[0], ordered[-1]])))


def format_latex_figures(captions: Mapping[str, Sequence[str]], run: str) -> str:
    """Return a LaTeX figure for each page of each PDF. `captions` has the pages' captions by file
    stem.
    """

    def iter_lines() -> Iterable[str]:
        yield r"% Needs \usepackage{graphicx}, and this folder in \graphicspath."
        for name, pages in captions.items():
            for page, caption in enumerate(pages, start=1):
                label = f"fig:{run}-{name}" + f"-{page}" * (len(pages) > 1)
                yield r"\begin{figure}\centering"
                yield rf"\includegraphics[page={page},width=\columnwidth,height=0.9\textheight,%"
                yield rf"  keepaspectratio]{{{name}.pdf}}"
                yield from (_format_caption(caption, label), r"\end{figure}", "")

    return "\n".join(iter_lines())


def escape_latex(text: str) -> str:
    escaped = "".join(
        LATEX_ESCAPES.get(character, character) for character in " ".join(text.split())
    )
    return re.sub("-(?=-)", "-{}", escaped)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|$~])", r"\\\1", " ".join(text.split()))


def _format_caption(text: str, label: str) -> str:
    return rf"\caption{{{escape_latex(text)}}}\label{{{re.sub('[^A-Za-z0-9:.]+', '-', label)}}}"


def _format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"
