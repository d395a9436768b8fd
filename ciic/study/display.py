"""A study's summary as tables and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from captioner.storage.writing import atomic_write

from ..scores.tables import Cell, Table
from .subjects import Subject

BLUE, ORANGE = "#0072b2", "#d55e00"
_FIGURES = {
    "Entries": "entries",
    "Spread": "spread",
    "% of logits": "share",
    "% changed": "changed",
}


def tables(summary: Mapping[str, Any], subject: Subject, style: str) -> str:
    groups = [_defined(summary, scores) for scores in (subject.headline, subject.breakdown)]
    texts = [_tables(summary, scores, style) for scores in groups if scores]
    return "\n".join([*texts, *(table.render(style) for table in _effects(summary["effects"]))])


def _defined(summary: Mapping[str, Any], scores: Sequence[str]) -> list[str]:
    return [name for name in scores if all(name in each for each in summary["variants"].values())]


def _effects(variants: Mapping[str, Mapping[str, float]]) -> list[Table]:
    rows: list[list[Cell]] = [
        [name, part, *(found[f"{part}/{figure}"] for figure in _FIGURES.values())]
        for name, found in variants.items()
        for part in ("Z", "D1", "D2")
        if f"{part}/share" in found
    ]
    note = "What each dictionary does on val, as a mean over the seeds."
    header, decimals = ["Variant", "Part", *_FIGURES], [0, 0, 0, 1, 1, 1]
    return [Table(header, rows, [note], decimals, labels=2)] if rows else []


def _tables(summary: Mapping[str, Any], scores: Sequence[str], style: str) -> str:
    """The means, and each variant's difference from `ciic`, or else from the first."""
    names, seeds = list(summary["variants"]), ", ".join(map(str, summary["seeds"]))
    means = [
        [
            name,
            *(_cell(summary["variants"][name][s], summary["intervals"][name][s]) for s in scores),
        ]
        for name in names
    ]
    covered = "seeds and images" if summary["seeds"][1:] else "images only, for lack of seeds"
    after = ", after SCST" if summary["stage"] == "scst" else ""
    note = f"Split {summary['split']}, seeds {seeds}{after}. The 95% intervals are over {covered}."
    text = Table(["Variant", *scores], means, [note]).render(style)
    control = next(name for name in ("ciic", "ciic-glove", names[0]) if name in names)
    gaps = [
        [name, *(_cell(*_difference(summary, name, control, s), "+") for s in scores)]
        for name in names
        if name != control
    ]
    return text + ("\n" + Table([f"Minus {control}", *scores], gaps).render(style) if gaps else "")


def _difference(
    summary: Mapping[str, Any], name: str, control: str, score: str
) -> tuple[float, Sequence[float]]:
    if control in summary["differences"].get(name, ()):
        gap = summary["differences"][name][control][score]
        return gap["difference"], gap["interval"]
    value, (low, high) = _difference(summary, control, name, score)
    return -value, (-high, -low)


def _cell(value: float, interval: Sequence[float], sign: str = "") -> str:
    return f"{value:{sign}z.1f} ({interval[0]:z.1f} to {interval[1]:z.1f})"


def plot(summary: Mapping[str, Any], subject: Subject, path: Path) -> None:
    names, scores = list(summary["variants"]), _defined(summary, subject.headline)
    size = 1.5 + 2.6 * len(scores), 1.3 + 0.32 * len(names)
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for axes, score in zip(panels, scores, strict=True):
        for row, name in enumerate(names):
            each = summary["by_seed"][name][score]
            axes.plot(summary["intervals"][name][score], [row, row], color=BLUE)
            axes.plot(summary["variants"][name][score], row, "o", color=BLUE)
            axes.plot(each, [row] * len(each), "|", color=ORANGE)
        axes.set_title(score)
        axes.grid(axis="x", alpha=0.3)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    figure.supxlabel(f"Means on {summary['split']}, with 95% intervals; ticks are seeds", size=9)
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
