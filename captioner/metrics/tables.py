"""Tables as text, CSV, Markdown and LaTeX, with cells escaped for each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # Lines that go under the table. CSV has no place for them.
    notes: Sequence[str] = ()
    # Decimals for each column; by default 1. CSV is not rounded.
    decimals: Sequence[int] = ()
    # The leading columns that name a row, and so align left.
    labels: int = 1

    def render(self, style: str) -> str:
        return _STYLES[style](self)

    def _cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        """The header and the rows, each column padded to one width."""
        decimals = self.decimals or [1] * len(self.header)
        rows = [
            [_show(cell, places, escape) for cell, places in zip(row, decimals, strict=True)]
            for row in (self.header, *self.rows)
        ]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        return [
            [c.ljust(widths[n]) if n < self.labels else c.rjust(widths[n]) for n, c in enumerate(r)]
            for r in rows
        ]


def _show(cell: Cell, decimals: int, escape: Callable[[str], str]) -> str:
    if isinstance(cell, str):
        return escape(_one_line(cell))
    return (
        "n/a" if cell is None else f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell)
    )


def _one_line(text: str) -> str:
    # Escape codes would drive a terminal, and direction marks would reorder the row.
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", text)


def _text(table: Table) -> str:
    lines = ["  ".join(row).rstrip() for row in table._cells(str)]
    return "\n".join([*lines, *([""] if table.notes else []), *map(_one_line, table.notes)]) + "\n"


def _csv(table: Table) -> str:
    def inert(cell: Cell) -> Cell:
        if not isinstance(cell, str):
            return cell
        # A spreadsheet runs a cell that starts with one of these, even a quoted one.
        is_formula = re.match("\\s*[-=+@\uff0b\uff0d\uff1d\uff20]", text := _one_line(cell))
        return "'" + text if is_formula else text

    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(inert, row) for row in (table.header, *table.rows))
    return output.getvalue()


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # Brackets alone are harmless: a link needs "](" or a definition.
        return re.sub(r"[\\`*_|<>&~$#@]|(?<=\])[(:]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)

    header, *rows = table._cells(escape)
    rule = ["-" * (len(c) - 1) + ("-" if n < table.labels else ":") for n, c in enumerate(header)]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([*lines, *(f"\n{escape(_one_line(note))}" for note in table.notes)]) + "\n"


_TEX = {char: "\\" + char for char in "#$%&_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_TEX |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}


def _latex(table: Table) -> str:
    escapes = str.maketrans(_TEX)
    header, *rows = (
        " & ".join(row) + r" \\" for row in table._cells(lambda text: text.translate(escapes))
    )
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    # Even in a comment, some engines read ^^ as the start of a character code.
    notes = [f"% {_one_line(note).replace('^', ' ')}" for note in table.notes]
    body = [r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*notes, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"]) + "\n"


_STYLES = {"text": _text, "csv": _csv, "markdown": _markdown, "latex": _latex}
