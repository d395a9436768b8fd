"""Checking any system's captions against their photos, without references or boxes."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from captioner.data.captions.keys import Keys
from captioner.data.matching import Photo
from captioner.data.results import is_integer, read_entries
from captioner.errors import InputError
from captioner.objects.finder import MentionFinder, Named

from ..evaluation.score_files import as_entries
from ..views.photos import UnreadablePhoto, photos_for
from .display import doubtful, write_verification
from .estimates import estimate_rates
from .sightings import CALIBRATION_SHARE, Looker, Seen

logger = logging.getLogger(__name__)

Record = dict[str, Any]


def verify(
    results: str | Path | Mapping[Any, str],
    images: str | Path,
    *,
    detector: str | None = None,
    objects: Iterable[str] = (),
    caption_key: str | None = None,
    photo_key: str | None = None,
    questions: str | Path | None = None,
    html: str | Path | None = None,
    device: str = "auto",
) -> Record:
    """What `ciic verify --json` prints. `results` is a file, or captions by file name or number.

    `objects` are further things to look for, and `html` is a page to write.
    """
    keys = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    entries = (
        as_entries(results) if isinstance(results, Mapping) else read_entries(Path(results), keys)
    )
    if not entries:
        raise InputError("There are no results to verify.")
    paths, finder = (
        photos_for([photo for photo, _ in entries], Path(images)),
        MentionFinder.of_everything(objects.split(",") if isinstance(objects, str) else objects),
    )
    if not any(paths):
        first = entries[0][0]
        raise InputError(
            f"{images}: has no photo for any result, such as {first.file or first.id}. A result's "
            "id must be a photo's file name or its number."
        )
    looker, named = Looker(detector, device), [finder.named(caption) for _, caption in entries]
    rows_of: dict[Path | None, list[int]] = defaultdict(list)
    for row, path in enumerate(paths):
        rows_of[path].append(row)

    records: list[Record] = [{} for _ in entries]
    for path, rows in tqdm(rows_of.items(), "verifying", unit="photo", delay=2):
        seen: Seen | InputError = InputError(f"{images} has no photo of this name or number.")
        try:
            seen = looker(path, (e.name for row in rows for e in named[row])) if path else seen
        except UnreadablePhoto as error:
            seen = error
        for row in rows:
            records[row] = _record(*entries[row], named[row], seen, looker)
            if path:
                records[row]["file"] = path.relative_to(images).as_posix()
    summary = {"photos": records, **_summary(records, looker)}
    if html:
        write_verification(Path(html), summary, paths)
    return summary


def _record(
    photo: Photo, caption: str, named: Sequence[Named], seen: Seen | InputError, looker: Looker
) -> Record:
    record: Record = {
        "image_id": int(photo.id) if is_integer(photo.id) else photo.id,
        "caption": caption,
        "objects": [],
    }
    if isinstance(seen, InputError):
        return record | {"error": str(seen)}
    for each in named:
        sighting = seen.classes.get(each.name)
        record["objects"].append(
            {
                "words": each.words,
                "class": each.name if each.is_class else None,
                "probability": round(looker.probability(sighting), 4) if sighting else None,
                "box": sighting.boxes[0][1:] if sighting else None,
                "name": each.name,
                "spans": [list(span) for span in each.spans],
            }
        )
    return record | {"size": list(seen.size)}


def _summary(records: Sequence[Record], looker: Looker) -> Record:
    checked = [record for record in records if "error" not in record]
    counts = {
        "captions": len(checked),
        "errors": len(records) - len(checked),
        "empty": sum(not record["caption"].strip() for record in checked),
        "without_objects": sum(not record["objects"] for record in checked),
        "doubtful": sum(bool(doubtful(record)) for record in checked),
    }
    if counts["empty"]:
        logger.warning("%d captions are empty, and so invent nothing.", counts["empty"])
    chances = [
        [(o["probability"], len(o["spans"])) for o in r["objects"] if o["class"] and o["box"]]
        for r in checked
    ]
    rates: Record = {"scores": {}, "intervals": {}}
    if checked:
        rates = estimate_rates(chances, CALIBRATION_SHARE if looker.calibrated else None)
    note = f"The rates are a model's estimate ({looker.identity}), not people's labels."
    if not looker.calibrated:
        note += (
            " This detector is not calibrated: its scores rank objects, but are no probabilities."
        )
    return rates | {
        "counts": counts,
        "detector": looker.identity,
        "calibrated": looker.calibrated,
        "note": note,
    }
