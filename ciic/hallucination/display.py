"""A verification as text and as a page, with the doubtful captions first."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from captioner.metrics.tables import Cell, Table

from ..report.rendering import thumbnails, write_page

Record = dict[str, Any]
_PHOTOS_SHOWN = 500


def doubtful(record: Record) -> list[Record]:
    """A caption's objects that are more likely absent than there, the least likely first."""
    judged = (each for each in record["objects"] if each["probability"] is not None)
    return sorted(
        (each for each in judged if each["probability"] < 0.5), key=lambda e: e["probability"]
    )


def _doubt_order(records: Sequence[Record]) -> list[int]:
    def least(row: int) -> float:
        chances = (each["probability"] for each in records[row]["objects"])
        return min((chance for chance in chances if chance is not None), default=2.0)

    return sorted(range(len(records)), key=least)


def _notes(summary: Record) -> list[str]:
    counts, records = summary["counts"], summary["photos"]
    notes = [
        f"{counts['doubtful']} of {counts['captions']} captions name an object that is probably "
        f"not there. {counts['without_objects']} name no object that is known here."
    ]
    notes += [
        "{} {:.1f} (95% interval {:.1f} to {:.1f})".format(name, value, *summary["intervals"][name])
        for name, value in summary["scores"].items()
    ]
    if often := Counter(each["name"] for record in records for each in doubtful(record)):
        notes.append(
            "Most often doubted: " + ", ".join(f"{n} {c}" for n, c in often.most_common(8))
        )
    return [*notes, summary["note"]]


def doubts_table(summary: Record) -> Table:
    """A row for each object to look at."""
    records = summary["photos"]
    rows: list[Sequence[Cell]] = [
        [records[row]["file"], each["words"], each["probability"], records[row]["caption"]]
        for row in _doubt_order(records)
        for each in doubtful(records[row])
    ]
    return Table(
        ["Photo", "Words", "Probability", "Caption"], rows, _notes(summary), [2] * 4, labels=4
    )


def write_verification(path: Path, summary: Record, photos: Sequence[Path | None]) -> None:
    records = summary["photos"]
    rows = [row for row in _doubt_order(records) if "error" not in records[row]][:_PHOTOS_SHOWN]
    pictures = thumbnails([photos[row] for row in rows], 320)
    cards = [
        records[row]
        | {"picture": picture, "parts": _parts(records[row]), "doubtful": doubtful(records[row])}
        for row, picture in zip(rows, pictures, strict=True)
    ]
    errors = [f"{record['image_id']}: {record['error']}" for record in records if "error" in record]
    values = {"notes": _notes(summary), "cards": cards, "errors": errors, "total": len(records)}
    write_page(path, "verification.html", None, title="Objects to check", **values)


def _parts(record: Record) -> list[tuple[str, str]]:
    """The caption in pieces, each with the tag that marks it."""
    text, doubted = unicodedata.normalize("NFC", record["caption"]), doubtful(record)
    tags = ["span"] * len(text)
    for each in record["objects"]:
        for start, end in each["spans"]:
            tags[start:end] = ["mark" if each in doubted else "b"] * (end - start)
    runs = itertools.groupby(zip(tags, text, strict=True), key=lambda pair: pair[0])
    return [(tag, "".join(char for _, char in run)) for tag, run in runs]
