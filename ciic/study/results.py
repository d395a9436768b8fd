"""A result file for each finished trial. A study can be resumed from these alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from captioner.data.fields import field
from captioner.errors import InputError, listing
from captioner.metrics.tally import Tally, totals
from captioner.storage.reading import read_versioned_json
from captioner.storage.writing import write_versioned_json

from .subjects import Subject

FORMAT = "ciic-study-result"
VERSION = 1


def write_result(
    path: Path,
    settings: Mapping[str, Any],
    kept: Mapping[str, str],
    tallies: list[Tally],
) -> None:
    # For readers. A study scores `outputs` again.
    scores = {name: round(value, 2) for name, value in totals(tallies).items() if value == value}
    content = {"scores": scores, "settings": settings, "outputs": kept}
    write_versioned_json(path, FORMAT, VERSION, content)


def read_result(
    path: Path, settings: Mapping[str, Any], subject: Subject, split: str
) -> list[Tally]:
    """A trial's per-image counts. A result of other settings or data is refused."""
    saved, where = read_versioned_json(path, FORMAT, VERSION), str(path)
    before, kept = field(saved, "settings", dict, where), field(saved, "outputs", dict, where)
    # A setting that the file lacks is newer than it, and by default changes nothing.
    changed = [key for key, value in settings.items() if before.get(key, value) != value]
    if changed or not before.keys() >= subject.identity().keys():
        raise InputError(
            f"{path}: is the result of other settings or data: {listing(changed or ['the data'])} "
            "changed. Restore them, or choose another --out."
        )
    try:
        if not all(isinstance(text, str) for text in kept.values()):
            raise ValueError("its outputs are not all text")
        return subject.tallies(kept, split)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Remove it, and that run is scored again.") from error
