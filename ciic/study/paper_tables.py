"""The paper's Tables 1, 2 and 4, with a study's scores beside the paper's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..scores.tables import Cell, Table

# The paper's name for each score, and ours.
_SCORES = {
    "B@1": "BLEU-1",
    "B@4": "BLEU-4",
    "M": "METEOR",
    "R": "ROUGE-L",
    "C": "CIDEr",
    "S": "SPICE",
    "CHs": "CHAIRs (original)",
    "CHi": "CHAIRi (original)",
}
_REMEDIES = {
    "M": "M needs Java and pycocoevalcap.",
    "S": "S needs Java 8 to 13, and `ciic download spice`.",
    "CHs": "CHs and CHi need the instances, and `ciic download chair`.",
}


class PaperRow(NamedTuple):
    name: str
    figures: Sequence[float]


class PaperTable(NamedTuple):
    title: str
    stage: str
    columns: Sequence[str]
    # By our variant's name.
    rows: Mapping[str, PaperRow]


# The figures are those of Liu et al. (2022), on Karpathy's test split.
TABLES = (
    PaperTable(
        "Table 1: ablations, after XE",
        "xe",
        ("B@1", "B@4", "M", "R", "C", "S", "CHs", "CHi"),
        {
            "base": PaperRow("Base", (75.9, 35.5, 28.0, 56.5, 114.1, 21.0, 8.4, 6.3)),
            "base-glove": PaperRow("Base+GloVe", (76.3, 36.2, 28.2, 56.8, 115.9, 21.3, 7.9, 6.0)),
            "itd": PaperRow("Base+ITD", (76.1, 36.2, 28.1, 56.7, 116.0, 21.2, 7.7, 6.0)),
            "itd-glove": PaperRow(
                "Base+ITD+GloVe", (76.5, 36.5, 28.4, 57.0, 117.1, 21.3, 6.9, 5.4)
            ),
            "uft": PaperRow("Base+UFT", (77.0, 36.7, 28.4, 57.1, 117.5, 21.5, 5.8, 3.9)),
            "uft-glove": PaperRow(
                "Base+UFT+GloVe", (77.1, 36.9, 28.1, 57.0, 117.9, 21.3, 5.9, 3.9)
            ),
            "ciic": PaperRow("CIIC-O", (77.3, 37.0, 28.3, 57.4, 118.3, 21.3, 5.6, 3.9)),
            "ciic-glove": PaperRow("CIIC-G", (77.5, 37.3, 28.5, 57.4, 119.0, 21.5, 5.3, 3.6)),
        },
    ),
    PaperTable(
        "Table 2: after SCST",
        "scst",
        ("B@1", "B@4", "M", "R", "C", "S"),
        {
            "ciic": PaperRow("CIIC-O", (81.4, 40.2, 29.3, 59.2, 132.6, 23.2)),
            "ciic-glove": PaperRow("CIIC-G", (81.7, 40.2, 29.5, 59.4, 133.1, 23.2)),
        },
    ),
    PaperTable(
        "Table 4: bias, after SCST",
        "scst",
        ("B@4", "M", "R", "C", "CHs", "CHi"),
        {
            "base": PaperRow("Transformer", (38.4, 28.6, 58.4, 128.6, 12.1, 8.1)),
            "ciic": PaperRow("CIIC-O", (40.2, 29.3, 59.2, 132.6, 8.2, 5.0)),
            "ciic-glove": PaperRow("CIIC-G", (40.2, 29.5, 59.4, 133.1, 7.7, 4.5)),
        },
    ),
)


def paper_variants(stage: str) -> list[str]:
    """Those that the paper scores after this stage."""
    names = {name for table in TABLES if table.stage == stage for name in table.rows}
    return [name for name in TABLES[0].rows if name in names]


def paper_tables(summaries: Mapping[str, Mapping[str, Any]]) -> list[Table]:
    """From each stage's summary. A variant that the paper lacks gets a row too."""
    tables = (_table(each, summaries[each.stage]) for each in TABLES if each.stage in summaries)
    return [table for table in tables if table.rows]


def _table(paper: PaperTable, summary: Mapping[str, Any]) -> Table:
    rows: list[list[Cell]] = []
    lacking = set()
    for variant in summary["variants"]:
        theirs = paper.rows.get(variant)
        if not theirs and variant in paper_variants(paper.stage):
            continue
        ours = {column: _cell(summary, variant, _SCORES[column]) for column in paper.columns}
        lacking |= {column for column, cell in ours.items() if cell is None}
        rows.append([theirs.name if theirs else variant, "ours", *ours.values()])
        if theirs:
            rows.append(["", "paper", *theirs.figures])
    seeds = ", ".join(map(str, summary["seeds"]))
    covered = "seeds and images" if summary["seeds"][1:] else "images only, for lack of seeds"
    notes = [
        f"Ours: on the split {summary['split']}, the mean of seeds {seeds}, with its 95% interval "
        f"over {covered}. The paper's figures are of Karpathy's test split.",
        *(remedy for column, remedy in _REMEDIES.items() if column in lacking),
    ]
    return Table(["Model", "Source", *paper.columns], rows, notes, labels=2, title=paper.title)


def _cell(summary: Mapping[str, Any], variant: str, score: str) -> str | None:
    if (mean := summary["variants"][variant].get(score)) is None:
        return None
    # One end of an interval may have been cut off at 0 or 100.
    low, high = summary["intervals"][variant][score]
    return f"{mean:.1f} \u00b1 {max(mean - low, high - mean):.1f}"
