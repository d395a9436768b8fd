"""A result file for each finished trial. A study can be resumed from these alone."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from captioner.data.fields import field
from captioner.errors import InputError, listing
from captioner.metrics.tally import Array, Tally, ratio, totals
from captioner.storage.reading import read_versioned_json
from captioner.storage.writing import write_text

from .subjects import Subject

FORMAT = "ciic-study-result"
VERSION = 2


class Result(NamedTuple):
    # Each image's counts.
    tallies: list[Tally]
    # On val: the detector's AP, and how much Z, D1 and D2 do.
    effects: dict[str, float]
    # Version 1 comes from releases whose Z and D2 hardly learned.
    is_of_idle_parts: bool


def write_result(
    path: Path,
    settings: Mapping[str, Any],
    kept: Mapping[str, str],
    tallies: list[Tally],
    effects: Mapping[str, float],
    losses: Array | None,
) -> None:
    """`losses` [I, 2] are each image's loss and number of words, in the order of sorted ids."""
    more = {}
    if losses is not None:
        more = {"losses": losses[:, 0].round(3).tolist(), "words": list(map(int, losses[:, 1]))}
        tallies = [*tallies, ratio("Loss", more["losses"], more["words"])]
    # For readers. A study scores `outputs` again.
    scores = {name: round(value, 2) for name, value in totals(tallies).items() if value == value}
    rounded = {name: round(value, 3) for name, value in effects.items()}
    content = {"scores": scores, "effects": rounded, "settings": settings, "outputs": kept}
    # A line for each part, since the outputs are thousands.
    parts = {"format": FORMAT, "version": VERSION} | content | more
    lines = (
        json.dumps({k: v}, separators=(",", ":"), allow_nan=False)[1:-1] for k, v in parts.items()
    )
    write_text(path, "{" + ",\n".join(lines) + "}\n")


def read_result(
    path: Path,
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any],
    subject: Subject,
    split: str,
) -> Result:
    """A result of other settings or data is refused. `defaults` are of those that were given."""
    saved, where = read_versioned_json(path, FORMAT, VERSION), str(path)
    before, kept = field(saved, "settings", dict, where), field(saved, "outputs", dict, where)
    # A setting that the file lacks is newer than it, and by default changes nothing.
    known = {**defaults, **before}
    changed = [key for key, value in settings.items() if known.get(key, value) != value]
    if not before.keys() >= subject.identity().keys():
        changed = ["the data"]
    if changed:
        raise InputError(
            f"{path}: is the result of other settings or data: {listing(changed)} "
            "changed. Restore them, or choose another --out."
        )
    try:
        if not all(isinstance(text, str) for text in kept.values()):
            raise ValueError("its outputs are not all text")
        tallies = subject.tallies(kept, split)
        if "losses" in saved:
            rows = np.array([saved["losses"], saved.get("words")], float)
            if rows.shape != (2, len(kept)) or not np.isfinite(rows).all():
                raise ValueError("it lacks a loss for each image")
            tallies.append(ratio("Loss", *rows))
        effects = {name: float(value) for name, value in dict(saved.get("effects", {})).items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}. Remove it, and that run is scored again.") from error
    return Result(tallies, effects, saved["version"] == 1 and "detector" in before)
