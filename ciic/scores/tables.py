"""Tables as text, CSV, Markdown and LaTeX, with cells escaped for each."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from ..storage.formulas import guard_cell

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
    title: str = ""

    def render(self, style: str) -> str:
        return _STYLES[style](self)

    def _laid_out(self, layout: str, escape: Callable[[str], str]) -> str:
        decimals = self.decimals or [1] * len(self.header)
        header, *rows = (
            [_show(cell, places, escape) for cell, places in zip(row, decimals, strict=True)]
            for row in (self.header, *self.rows)
        )
        sides = ["left" if n < self.labels else "right" for n in range(len(header))]
        return tabulate(
            rows, header, layout, disable_numparse=True, colalign=sides if rows else None
        )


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
    lines = [*filter(None, [table.title]), table._laid_out("plain", str)]
    return "\n".join([*lines, *([""] if table.notes else []), *map(_one_line, table.notes)]) + "\n"


def _csv(table: Table) -> str:
    def inert(cell: Cell) -> Cell:
        return guard_cell(_one_line(cell)) if isinstance(cell, str) else cell

    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(inert, row) for row in (table.header, *table.rows))
    return output.getvalue()


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # Brackets alone are harmless: a link needs "](" or a definition.
        return re.sub(r"[\\`*_|<>&~$#@]|(?<=\])[(:]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)

    notes = (f"\n{escape(_one_line(note))}" for note in table.notes)
    title = f"## {escape(table.title)}\n\n" if table.title else ""
    return title + "\n".join([table._laid_out("pipe", escape), *notes]) + "\n"


_TEX = {char: "\\" + char for char in "#$%&_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_TEX |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''"}


def _latex(table: Table) -> str:
    escapes = str.maketrans(_TEX)
    # Even in a comment, some engines read ^^ as the start of a character code.
    notes = [f"% {_one_line(note).replace('^', ' ')}" for note in table.notes]
    body = table._laid_out("latex_raw", lambda text: text.translate(escapes))
    return "\n".join([*notes, body]) + "\n"


def _booktabs(table: Table) -> str:
    """A whole table with its caption, for `latex_document`."""
    escapes = str.maketrans(_TEX | {"\u00b1": r"$\pm$", "`": ""})
    body = table._laid_out("latex_raw", lambda text: text.translate(escapes))
    for rule in ("toprule", "midrule", "bottomrule"):
        body = re.sub(r"(?m)^\\hline$", rf"\\{rule}", body, count=1)
    title = re.sub(r"^Table \d+: (.*)", lambda m: m[1][0].upper() + m[1][1:] + ".", table.title)
    caption = _one_line(" ".join([title, *table.notes])).strip().translate(escapes)
    number = re.match(r"Table (\d+)", table.title)
    lines = [
        rf"\setcounter{{table}}{{{int(number[1]) - 1}}}" if number else "",
        r"\begin{table}[ht]\centering",
        rf"\caption{{{caption}}}" if caption else "",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        body + "}",
        r"\end{table}",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def latex_document(tables: str) -> str:
    head = [r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    return "\n".join([*head, "", tables, r"\end{document}", ""])


_STYLES = {
    "text": _text,
    "csv": _csv,
    "markdown": _markdown,
    "latex": _latex,
    "booktabs": _booktabs,
}
