"""A verification as text, with the doubtful captions first."""

import heapq
import itertools
from collections.abc import Iterable

from captioner.metrics.tables import Cell, Table

from .checking import Record, doubts


def notes(summary: Record) -> list[str]:
    counts = summary["counts"]
    lines = [
        f"{counts['doubtful']} of {counts['captions']} captions make a claim whose probability is "
        f"under {summary['threshold']}. {counts['without_objects']} name no known object."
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
    groups = (
        [[record["file"], each["words"], each["probability"], record["caption"]] for each in found]
        for record in records
        if (found := doubts(record, summary["threshold"]))
    )
    for group in heapq.nsmallest(most or summary["counts"]["doubtful"], groups, lambda g: g[0][2]):
        rows += group
    header = ["Photo", "Words", "Probability", "Caption"]
    is_cut = most and most < summary["counts"]["doubtful"]
    lines = [f"These are the {most} most doubtful. --csv has all."] * bool(is_cut) + notes(summary)
    return Table(header, rows, lines, [2] * 4, labels=4)
