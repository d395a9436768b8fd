"""An audit of photos, or of a split of the model's own data."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from random import Random

from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.images import CaptionedImage
from captioner.errors import InputError, listing
from captioner.runtime.devices import choose_device

from ..formats.annotations import read_images
from ..formats.instances import Instances, read_instances
from ..runs.dataset_paths import DatasetPaths
from ..runs.loading import load_checkpoint, with_stores
from ..runs.photo_model import PhotoModel
from ..runs.placing import place_model
from ..runs.splits import OwnPhotos
from ..views.extraction import batched
from ..views.photos import load_ahead, locate_photos
from .cases import Case, photo_case, stored_case
from .objects import Object, labelled_objects
from .pairs import LEAST_PHOTOS, add_training_counts, rank_pairs
from .request import Audit, AuditRequest
from .words import THRESHOLD, Auditor, Record

logger = logging.getLogger(__name__)

_PHOTOS_AT_ONCE = 16
Objects = Mapping[str, list[Object]]


def audit_photos(captioner: PhotoModel, request: AuditRequest) -> Audit:
    """Audit photo files. Their objects come from `given.instances`, or the run's detector."""
    files, given, words = request[:3]
    instances = read_instances(given.instances) if given.instances else None
    images = [CaptionedImage(file, file.replace("\\", "/"), "", (), ()) for file in files]
    known = known_objects(instances, images, given.instances) if instances else {}
    paths = {file: Path(file) for file in files}
    cases = _photo_cases(captioner, [(file, paths[file], known.get(file)) for file in files])
    auditor = Auditor(captioner.checkpoint, words, instances.class_names if instances else ())
    return Audit(_summarise(auditor, cases, len(files), "photos") | _mark(instances), paths)


def audit_split(model: Path, request: AuditRequest, device: str) -> Audit:
    """Audit a split: on its photos if they and the extractors exist, else on stored features."""
    _, given, words, _, split, limit, stored = request
    checkpoint = load_checkpoint(model)
    config = checkpoint.config
    data = given.completed(model, config)
    captions = data.require("captions", model, "--captions")
    instances = read_instances(data.require("instances", model, "--instances"))
    listed = read_images(captions)
    own = OwnPhotos(model, config)
    images = own.choose(listed, captions, split or "test")
    if limit and limit < len(images):
        images = [images[k] for k in sorted(Random(0).sample(range(len(images)), limit))]
    seen = own.warn_if_trained_on(listed, images)
    known = known_objects(instances, images, data.instances, listed)
    located = locate_photos(images, data.images) if data.images else {}
    names = {image.id: image.file or image.id for image in images}
    # No object can be taken out of the region of the whole photo.
    needs_photos = (
        checkpoint.config.model.whole or "whole photo" in checkpoint.views["primary"].description
    )
    if needs_photos and not located:
        raise InputError(
            f"{model}: its features describe the whole photo, so no object can be taken out of "
            "them. Give the photos as --images."
        )
    captioner = None
    if needs_photos:
        if stored:
            logger.info("Auditing the photos, as each stored one has a region for the whole of it.")
        captioner = PhotoModel.with_extractors(checkpoint, model, device)
    elif located and not stored:
        captioner = _photo_captioner(checkpoint, model, device)
    cases: Iterable[Case | Record]
    if captioner:
        cases = _photo_cases(captioner, [(names[i], located[i], known[i]) for i in names])
    else:
        from_stores = with_stores(checkpoint, model)
        own.join_stores(from_stores.views, listed, images)
        from_stores.require(images)
        place_model(checkpoint.model, choose_device(device))
        cases = (stored_case(from_stores.views, i, names[i], known[i]) for i in names)
    auditor = Auditor(checkpoint, words, instances.class_names)
    summary = _summarise(auditor, cases, len(images), "photos" if captioner else "features")
    # The captions that it was trained on, which `--captions` may not be.
    if source := DatasetPaths().completed(model, config).captions or given.captions:
        try:
            whole = listed if source == captions else read_images(source)
            train = own.choose(whole, source, "train")
            add_training_counts(summary["pairs"], train, instances, whole)
        except InputError as error:
            logger.warning("No training counts. %s", error)
    paths = {names[i]: path for i, path in located.items()}
    return Audit(summary | _mark(instances) | {"trained_on": seen}, paths, of_photos=False)


def _mark(instances: Instances | None) -> Record:
    return {"model_labelled": instances.labelled_by} if instances and instances.labelled_by else {}


def _photo_captioner(checkpoint: Checkpoint, model: Path, device: str) -> PhotoModel | None:
    try:
        return PhotoModel.with_extractors(checkpoint, model, device)
    except InputError as error:
        logger.warning("Auditing the stored features. %s", error)
        return None


def known_objects(
    instances: Instances,
    images: Sequence[CaptionedImage],
    path: Path | None,
    among: Sequence[CaptionedImage] = (),
) -> Objects:
    boxed = instances.match(images, among)
    if lacking := [image.file or image.id for image in images if image.id not in boxed]:
        raise InputError(f"{path}: lacks {listing(lacking)}. Give --instances that hold them.")
    return {i: labelled_objects(image, instances.class_names) for i, image in boxed.items()}


def _photo_cases(
    captioner: PhotoModel, photos: Sequence[tuple[str, Path, list[Object] | None]]
) -> Iterator[Case | Record]:
    loaded = load_ahead(path for _, path, _ in photos)
    for (file, _, known), pixels in zip(photos, loaded, strict=True):
        if isinstance(pixels, InputError):
            yield {"file": file, "error": str(pixels)}
        else:
            yield photo_case(captioner, file, pixels, known)


def _summarise(auditor: Auditor, cases: Iterable[Case | Record], total: int, on: str) -> Record:
    photos = []
    light = (auditor.without_photo(case) if isinstance(case, Case) else case for case in cases)
    for batch in batched(tqdm(light, "audit", total, unit="photo", delay=5), _PHOTOS_AT_ONCE):
        readable = [case for case in batch if isinstance(case, Case)]
        records = iter(auditor(readable) if readable else ())
        photos += [next(records) if isinstance(case, Case) else case for case in batch]
    rule = {"removed_from": on, "threshold": THRESHOLD, "least_photos": LEAST_PHOTOS}
    return {**rule, "pairs": rank_pairs(photos), "photos": photos}
