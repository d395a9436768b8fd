"""The audit of any function from a photo to a caption. It sees no probabilities."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from captioner.data.images import CaptionedImage
from captioner.errors import InputError

from ..formats.instances import read_instances
from ..judges.sightings import CachedDetector, Photo
from ..objects.classes import coco_classes
from ..objects.finder import MentionFinder, finder_for
from ..objects.words import split_caption
from ..views.photos import Pixels, UnreadablePhoto, find_photos, pixels_of
from .objects import Object, blank, given_objects
from .pairs import LEAST_PHOTOS, mark_misread, rank_pairs
from .request import Audit, AuditRequest, Boxes
from .run_audit import known_objects
from .words import THRESHOLD, Record, audited_spans, extra_words, judge, removals, says

Captioner = Callable[[Image.Image], str]
# The first object that was seen of each class: its area, and its picture.
StandIns = dict[str, tuple[float, Image.Image]]
_LEAST_SCORE, _MOST_CLASSES, _MOST_SWAPS, _STAND_IN_SIDE = 0.15, 6, 3, 384
NEEDS_PROBABILITIES = (
    "Without the model's probabilities, a word has no probability, its chance is 1 or 0, and a "
    "removed context cannot be barred from the new caption. If it is still named, it is swapped."
)


def audit(
    captioner: Captioner,
    photos: Photo | Iterable[Photo],
    *,
    instances: str | Path | None = None,
    objects: Sequence[Boxes] | None = None,
    words: Iterable[str] = (),
    detector: str | None = None,
    device: str = "auto",
) -> Record:
    """What `ciic audit --json` prints, for a function from a Pillow image to its caption.

    The objects to blank come from `instances`, or from `objects`, which has XYXY boxes by class
    for each photo, or else from a detector. `words` are audited too.
    """
    if not callable(captioner):
        raise InputError("Give a function from a Pillow image to a caption, such as model.caption.")
    given = [photos] if isinstance(photos, str | Path | bytes | Image.Image) else photos
    listed = [each for one in given for each in _photos_of(one)]
    if objects is not None and len(objects) != len(listed):
        raise InputError(f"There are {len(listed)} photos, and boxes for {len(objects)}.")
    names = [
        f"photo {n}" if isinstance(p, Image.Image) else str(p) for n, p in enumerate(listed, 1)
    ]
    class_names, known = coco_classes(), None
    if instances:
        found = read_instances(instances)
        images = [CaptionedImage(name, name, "", (), ()) for name in names]
        class_names, known = found.class_names, known_objects(found, images, Path(instances))
    cached_detector, records = (
        functools.cache(lambda: CachedDetector(detector, device)),
        list[Record](),
    )
    more_words, stand_ins = extra_words(words), StandIns()
    for number, (name, photo) in enumerate(
        tqdm(list(zip(names, listed, strict=True)), "audit", unit="photo", delay=5)
    ):
        try:
            caption = _caption(captioner, pixels := pixels_of(photo))
            if known is not None:
                there = known[name]
            else:
                boxes = (
                    _detected(cached_detector(), photo, caption)
                    if objects is None
                    else objects[number]
                )
                there = given_objects(boxes, pixels)
            finder = finder_for(frozenset([*class_names, *(thing.name for thing in there)]))
            record = _audit_photo(captioner, pixels, caption, there, finder, more_words, stand_ins)
        except UnreadablePhoto as error:
            records.append({"file": name, "error": str(error)})
            continue
        records.append({"file": name} | record)
        for thing in there:
            if thing.name not in stand_ins and (part := pixels[thing.window(pixels)]).size:
                (picture := Image.fromarray(part)).thumbnail((_STAND_IN_SIDE, _STAND_IN_SIDE))
                stand_ins[thing.name] = thing.area(), picture
    pairs = rank_pairs(records)
    mark_misread(pairs, records)
    rule = {"removed_from": "photos", "threshold": THRESHOLD, "least_photos": LEAST_PHOTOS}
    summary: Record = {**rule, "note": NEEDS_PROBABILITIES, "pairs": pairs, "photos": records}
    if model := found.labelled_by if instances else objects is None and cached_detector().identity:
        summary["model_labelled"] = model
    return summary


def audit_request(captioner: Captioner, request: AuditRequest, device: str) -> Audit:
    files, given = request.files, request.given
    if not files and given.images:
        files = list(map(str, _photos_of(given.images)))[: request.limit]
    if not files or request.split or request.stored or given.captions:
        raise InputError("Only a run folder has a split. Give this model photos to audit.")
    options: Record = {"words": request.words, "detector": request.detector, "device": device}
    summary = audit(captioner, files, instances=given.instances, **options)
    return Audit(summary, {file: Path(file) for file in files})


def _photos_of(photo: Photo) -> Sequence[Photo]:
    is_folder = isinstance(photo, str | Path) and Path(photo).is_dir()
    return find_photos(Path(str(photo))) if is_folder else [photo]


def _caption(captioner: Captioner, pixels: Pixels) -> str:
    if not isinstance(caption := captioner(Image.fromarray(pixels)), str):
        raise InputError(f"The captioner must return text, and returned {caption!r:.80}.")
    return caption


def _named(finder: MentionFinder, caption: str) -> set[str]:
    return {mention.name for mention in finder.mentions(caption)}


def _detected(cached_detector: CachedDetector, photo: Photo, caption: str) -> Boxes:
    """The named objects that `verify` accepts, then those seen best. Each costs another caption."""
    seen = sorted(cached_detector(photo).classes.values(), key=lambda each: -each.logit)
    said = _named(finder_for(frozenset(coco_classes())), caption)
    named = [
        each for each in seen if each.name in said and cached_detector.probability(each) >= 0.5
    ]
    # The detector's other name for a named object is no context of it.
    taken = [each.boxes[0][1:] for each in named]
    others = [each for each in seen if not each.margin and each.boxes[0][1:] not in taken]
    boxes = {
        each.name: [
            box
            for score, *box in each.boxes
            if (score >= _LEAST_SCORE or box in taken) and box[0] < box[2] and box[1] < box[3]
        ]
        for each in [*named, *others[: max(0, _MOST_CLASSES - len(named))]]
    }
    return {name: found for name, found in boxes.items() if found}


def _audit_photo(
    captioner: Captioner,
    pixels: Pixels,
    caption: str,
    objects: list[Object],
    finder: MentionFinder,
    more_words: set[str],
    stand_ins: StandIns,
) -> Record:
    caption_of = functools.partial(_caption, captioner)

    def measure(caption: str, word: str) -> Record:
        return {"probability": None, "chance": float(says(" ".join(split_caption(caption)), word))}

    words = split_caption(caption)
    spans, records = audited_spans(finder, words, more_words), {}
    sets = removals(finder, objects) if spans else {}
    without = {name: caption_of(blank(pixels, objects, gone)) for name, gone in sets.items()}
    areas = {name: max(objects[index].area() for index in gone) for name, gone in sets.items()}

    @functools.cache
    def without_context(name: str) -> Record:
        """A captioner may name its usual guess for a blank. Another object leaves it no room."""
        others = [other for other in stand_ins if finder.class_of(other) not in sets]
        others.sort(key=lambda other: abs(stand_ins[other][0] - areas[name]))
        if name in _named(finder, without[name]):
            for other in others[:_MOST_SWAPS]:
                text = caption_of(blank(pixels, objects, sets[name], stand_ins[other][1]))
                if name not in _named(finder, text):
                    return {"caption": text, "swapped_for": other}
        return {"caption": without[name]}

    for start, end, name in spans:
        word = " ".join(words[start:end])
        trials = {gone: measure(text, word) | {"caption": text} for gone, text in without.items()}
        # Only a word that outlives its own object can rest on a context. A swap disturbs more
        # than a blank, so it is kept for what is larger than that object.
        if name not in trials or trials[name]["chance"]:
            for gone in (gone for gone in sets if areas[gone] > areas.get(name or "", 0)):
                found = without_context(gone)
                trials[gone] = measure(found["caption"], word) | found
        records[word] = judge(word, name, measure(caption, word), trials)
    boxes = [{"class": name, "box": list(box)} for name, box in objects]
    return {"caption": caption, "objects": boxes, "words": list(records.values())}
