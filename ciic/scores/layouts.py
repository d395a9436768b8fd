"""Summaries, comparisons and per-image scores, laid out as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from captioner.metrics.evaluation import Evaluation

from .tables import Cell, Table

Summary = Mapping[str, Any]

_MOST_HALLUCINATED = 8


def scores_table(summaries: Mapping[str, Summary], style: str = "text") -> Table:
    """Systems by name. CSV gets a row a value, LaTeX a row a system, the others a row a score."""
    values = {
        system: {
            **s["scores"],
            **dict.fromkeys(s["unavailable"], "unavailable"),
            **s["diagnostics"],
        }
        for system, s in summaries.items()
    }
    if style == "csv":
        rows = [
            [system, name, value, *(s["intervals"].get(name) or (None, None)), s["signature"]]
            for system, s in summaries.items()
            for name, value in values[system].items()
        ]
        return Table(["system", "metric", "value", "low", "high", "signature"], rows)

    def bounds(system: str, name: str) -> str:
        found = summaries[system]["intervals"].get(name)
        return "[{:.1f}, {:.1f}]".format(*found) if found else ""

    notes = [note for system, s in summaries.items() for note in _notes(system, s, len(values) > 1)]
    names = list(dict.fromkeys(name for each in values.values() for name in each))
    with_intervals = any(summary["intervals"] for summary in summaries.values())
    rows = []
    if style == "latex":
        # Length stays: CHAIR means little without it.
        diagnostics = next(iter(summaries.values()))["diagnostics"].keys() - {"Length"}
        names = [name for name in names if name not in diagnostics]
        for system in values:
            rows.append([system, *map(values[system].get, names)])
            if with_intervals:
                rows.append(["", *(bounds(system, name) for name in names)])
        return Table(["System", *names], rows, notes)
    width = 1 + with_intervals
    for name in names:
        cells = [(values[system].get(name), bounds(system, name))[:width] for system in values]
        rows.append([name, *(cell for pair in cells for cell in pair)])
    header = [title for system in values for title in (system, "95% interval")[:width]]
    return Table(["Metric", *header], rows, notes)


def comparison_table(comparison: Summary, style: str = "text") -> Table:
    """`comparison` also names the systems, under "a" and "b"."""
    rows: list[list[Cell]] = [
        [name, d["a"], d["b"], d["difference"], *(d["interval"] or (None, None)), d["p"]]
        for name, d in comparison["differences"].items()
    ]
    rows += [[name, *["unavailable"] * 3, None, None, None] for name in comparison["unavailable"]]
    if style == "csv":
        about = [comparison["a"], comparison["b"], comparison["signature"]]
        header = ["metric", "a", "b", "difference", "low", "high", "p"]
        return Table([*header, "system_a", "system_b", "signature"], [r + about for r in rows])
    notes = [
        f"A is {comparison['a']} and B is {comparison['b']}, on {comparison['images']} images. "
        f"Low and High bound the 95% interval of B - A, from {comparison['resamples']} paired "
        "resamples.",
        f"Signature: {comparison['signature']}",
    ]
    header = ["Metric", "A", "B", "B - A", "Low", "High", "p"]
    return Table(header, rows, notes, decimals=[2] * 6 + [3])


def comparisons_table(comparisons: Sequence[Summary], style: str = "text") -> Table:
    """Several systems against one baseline: each one's value, and its paired difference."""
    if style == "csv":
        tables = [comparison_table(comparison, style) for comparison in comparisons]
        return Table(tables[0].header, [row for table in tables for row in table.rows])

    def cells(found: Summary | None) -> list[Cell]:
        if not found:
            return [None, ""]
        bounds = " [{:z.1f}, {:z.1f}]".format(*found["interval"]) if found["interval"] else ""
        return [found["b"], f"{found['difference']:+z.1f}{bounds}"]

    first = comparisons[0]
    rows = [
        [name, d["a"], *(cell for c in comparisons for cell in cells(c["differences"].get(name)))]
        for name, d in first["differences"].items()
    ]
    notes = [
        f"Differences from {first['a']} on {first['images']} images, with 95% intervals from "
        f"{first['resamples']} paired resamples. They are not corrected for their number.",
        f"Signature: {first['signature']}",
    ]
    header = [
        "Metric",
        first["a"],
        *(title for c in comparisons for title in (c["b"], "Difference")),
    ]
    return Table(header, rows, notes)


def image_records(evaluations: Mapping[str, Evaluation]) -> list[dict[str, Any]]:
    """One record for each system and image."""
    records = []
    for system, evaluation in evaluations.items():
        for image_id, scores in evaluation.per_image().items():
            record: dict[str, Any] = {"system": system, "image_id": image_id}
            record["caption"] = evaluation.captions[image_id]
            if check := evaluation.objects.get(image_id):
                record["hallucinated"] = [mention.name for mention in check.hallucinated]
            records.append(record | scores)
    return records


def images_table(evaluations: Mapping[str, Evaluation]) -> Table:
    records = image_records(evaluations)
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [
        [", ".join(cell) if isinstance(cell, list) else cell for cell in map(record.get, header)]
        for record in records
    ]
    notes = [f"Signature of {system}: {each.signature}" for system, each in evaluations.items()]
    return Table(header, rows, notes, labels=3 + ("hallucinated" in header))


def _notes(system: str, summary: Summary, named: bool) -> list[str]:
    notes = []
    if ranked := summary.get("hallucinated"):
        counts = ("{object} {hallucinated} of {mentioned}".format(**entry) for entry in ranked)
        notes.append(f"Most hallucinated: {', '.join(list(counts)[:_MOST_HALLUCINATED])}")
    if unused := summary.get("references_without_result"):
        notes.append(f"Left out: {unused} referenced images have no result")
    if "model-labelled" in summary["signature"]:
        notes.append("CHAIR: judged by model-labelled boxes, and not by people's")
    notes.append(f"Signature: {summary['signature']}")
    return [note.replace(":", f" ({system}):", 1) if named else note for note in notes]
