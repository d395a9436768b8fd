"""A verification as text, with the doubtful captions first."""

import heapq
import itertools
from collections.abc import Iterable
from typing import Any

from captioner.errors import counted

from ..scores.tables import Cell, Table
from .checking import Record, doubts


def notes(summary: Record) -> list[str]:
    counts = summary["counts"]
    lines = [
        f"Doubtful, with a claim whose probability is under {summary['threshold']}: "
        f"{counts['doubtful']} of {counted(counts['captions'], 'caption')}."
        + (f" No caption that can be checked: {counts['problems']}." if counts["problems"] else "")
    ]
    lines += [
        "{} {:.1f} (95% interval {:.1f} to {:.1f})".format(name, value, *summary["intervals"][name])
        for name, value in summary["scores"].items()
    ]
    for key, title in (("doubted", "Most often doubted"), ("unchecked", "Nouns not checked")):
        if often := [f"{name} {n}" for name, n in itertools.islice(summary[key].items(), 12)]:
            lines.append(f"{title}: {', '.join(often)}")
    return [*lines, summary["note"]]


def doubts_table(records: Iterable[Record], summary: Record, most: int | None = None) -> Table:
    """A row for each claim to look at, of at `most` so many captions."""
    rows: list[list[Cell]] = []
    groups = filter(None, (_rows(record, summary["threshold"]) for record in records))
    count = summary["counts"]["doubtful"] + summary["counts"]["problems"]
    for group in heapq.nsmallest(most or count, groups, lambda group: group[0][2] or 0):
        rows += group
    header = ["Photo", "Words", "Probability", "Caption"]
    is_cut = most and most < count
    lines = notes(summary)
    if is_cut:
        lines.insert(0, f"These are the {most} most doubtful. --csv has all.")
    return Table(header, rows, lines, [2] * 4, labels=4)


def _rows(record: Record, threshold: float) -> list[list[Any]]:
    """A sentence is named only if no claim in it is."""
    found = doubts(record, threshold)
    starts = [
        start for each in found if each.get("kind") != "sentence" for start, _ in each["spans"]
    ]
    rows = [(f"({record['problem']})", None)] if "problem" in record else []
    rows += [
        (each["words"], each["probability"])
        for each in found
        if each.get("kind") != "sentence" or not any(k in range(*each["spans"][0]) for k in starts)
    ]
    return [[record["file"], *row, record["caption"]] for row in rows]
