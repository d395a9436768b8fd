"""A captioner's training curves, from its TensorBoard files."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

from .rendering import data_uri

# Steps and values, by title.
Curves = Mapping[str, tuple[list[int], list[float]]]

_SHOWN = {
    "xe": {"train/loss": "XE loss", "val/CIDEr": "XE, CIDEr on val"},
    "scst": {"train/reward": "SCST reward", "val/CIDEr": "SCST, CIDEr on val"},
}
# As in page.css, and legible on a light or a dark page.
_COLOURS, _GREY = ("#2b8cd6", "#d9730d"), "#888888"


def read_curves(captioner: Path) -> Curves:
    curves = {}
    for stage, titles in _SHOWN.items():
        if (folder := captioner / stage / "tensorboard").is_dir():
            events = EventAccumulator(str(folder), {SCALARS: 300}).Reload()
            for tag in (tag for tag in titles if tag in events.Tags()[SCALARS]):
                points = events.Scalars(tag)
                curves[titles[tag]] = [p.step for p in points], [p.value for p in points]
    return curves


def plot_curves(systems: Sequence[Curves]) -> dict[str, str]:
    """A picture for each title, as a data URI, with a line for each system."""
    pictures = {}
    parts = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    style: Any = dict.fromkeys(parts, _GREY) | {"svg.hashsalt": "ciic", "font.size": 9}
    with rc_context(style):
        for title in dict.fromkeys(title for curves in systems for title in curves):
            figure, drawn = Figure((3, 2)), io.BytesIO()
            axes = figure.add_axes((0.17, 0.21, 0.78, 0.75), xlabel="step")
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(nbins=4)
            for curves, colour in zip(systems, _COLOURS, strict=False):
                steps, values = curves.get(title, ([], []))
                axes.plot(steps, values, "o-" if len(steps) < 20 else "-", color=colour, ms=3)
            figure.savefig(drawn, format="svg", transparent=True, metadata={"Date": None})
            pictures[title] = data_uri("svg+xml", drawn.getvalue())
    return pictures
