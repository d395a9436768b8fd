"""What a stage starts from: new weights, an earlier stage, or its own last checkpoint."""

import dataclasses
import logging
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ciic.grounded.adapting import adapt, least_count
from ciic.grounded.classifier_training import Earlier, fit_classifier
from ciic.grounded.objects import TrainingObjects
from ciic.grounded.precedents import Precedents
from ciic.grounded.spelling import Spelling

from ..checkpoint import FROM_XE, Checkpoint, ViewInfo, scst_is_stale, stored_config
from ..config import Config, configured, given_keys, load_config, merged
from ..data.batches import Views
from ..data.contents import Contents, marks_of
from ..data.images import CaptionedImage
from ..data.overlap import Splits, count_overlap, describe_overlap, every
from ..data.vocabulary import Vocabulary
from ..errors import ChangedInputs, InputError
from ..modeling.model import build_model, require_parts
from ..registry import DICTIONARIES, LOSSES, REWARDS, names_in
from ..runtime.processes import Group
from .dictionaries import build_tables
from .earlier import seen_by
from .resuming import (
    changed_settings,
    has_same_objects,
    input_digests,
    record_start,
    require_same_run,
)
from .splitting import trained_rows
from .validation import require_metrics

logger = logging.getLogger(__name__)

# Settings that belong to the weights, and so come from the checkpoint that a stage starts from.
_INHERITED = ("model.", "dictionaries.", "data.min_count", "data.iod_regions")
# `model.standardise` measures at most this many images.
_SCALE_IMAGES = 500


class Start(NamedTuple):
    state: Checkpoint
    views: Views
    # Hashes of the data, by which a resumed stage knows them.
    digests: dict[str, str]
    # Only with `grounded`.
    objects: TrainingObjects | None


def open_stage(config: Config, stage: str, splits: Splits, group: Group) -> Start:
    """Check a stage's data and settings, then load or build the model that it starts from."""
    if config.grounded and not config.can_ground():
        logger.warning(
            "Training without `grounded`, which needs boxes: set data.instances. Or, to learn from "
            "the captions alone, set data.objects=captions."
        )
        config = dataclasses.replace(config, grounded=False)
    last = Path(config.out, stage, "last.pt")
    # Asked once, as the first process may move the folder while the others still look.
    stale = group.from_leader(lambda: _is_stale(config, stage))
    resuming = not stale and _has_begun(config, stage)
    path = last if resuming else initial_path(config, stage)
    start = Checkpoint.load(path) if path else None
    if path and start and (stage == "scst" or getattr(config, stage).init):
        config = inherit(config, start, path)

    check_parts(config, stage, splits)
    views = Views(config)
    for name, store in views.stores.items():
        if start:
            start.require_view(name, store.provenance, store.path)
        if leak := describe_overlap(count_overlap(store.provenance.trained_on, splits), store.path):
            logger.warning("%s", leak)
        group.from_leader(store.verify)
    views.require([*splits["train"], *splits["val"]])
    if config.model.whole and not views.stores["primary"].has_whole():
        raise InputError(
            f"{config.data.primary}: has no region for the whole photo. Extract it with "
            "primary.whole=true, or set model.whole=false."
        )

    train = splits["train"]
    # Only the weights carry over to a new stage: an old optimiser would bring back the old rate.
    state = (
        dataclasses.replace(start, config=config, stage=stage, step=0, val_scores={}, training=None)
        if start
        else new_checkpoint(config, train, views, group)
    )
    if start and stage == "xe" and config.xe.adapt and not resuming:
        state = adapt(state, train, group)
    objects = _training_objects(config, splits, state.vocabulary)
    contents = {i.id: views.stores["primary"].content(i.id) for i in (*train, *splits["val"])}
    digests = input_digests(config, stage, splits, contents, objects, views)
    if start and resuming:
        require_same_run(config, digests, start, last, len(trained_rows(config, stage, train)))
        state = dataclasses.replace(start, config=config)
    elif objects and (state.classifier is None or not has_same_objects(path, digests)):
        earlier = None
        if config.xe.adapt and state.classifier is not None:
            earlier = Earlier(state.classifier, state.classifier_names)
        state.classifier = group.from_leader(
            lambda: fit_classifier(train, views, objects, config.seed, earlier)
        )
        state.classifier_names = list(objects.classes)
    before = seen_by(start, path) if start and path else None
    state.seen = marks_of(train, contents) | (before or frozenset())
    if config.decode.consensus == "none":
        state.precedents = None
    elif not (resuming and state.precedents):
        store, learns = (
            views.stores["primary"],
            config.decode.consensus == "learned" or config.grounded,
        )
        state.precedents = group.from_leader(
            lambda: Precedents.gather(train, store, state.vocabulary, learns=learns)
        )
    group.from_leader(lambda: record_start(config, stage, digests, stale=stale, new=not resuming))
    return Start(state, views, digests, objects)


def check_stage(
    config: Config, stage: str, splits: Splits, contents: Contents, *, exact: bool = False
) -> None:
    """Refuse now, before earlier stages write anything, what `open_stage` would refuse later.

    With `exact`, also what would go on, but not give the model that these settings describe.
    """
    check_parts(config, stage, splits)
    anew = stage == "scst" and not config.scst.init and not any(Path(config.out).glob("xe/*.pt"))
    if anew or _is_stale(config, stage):
        return
    if not _has_begun(config, stage):
        if getattr(config, stage).init:
            initial_path(config, stage)
        return
    path = Path(config.out, stage, "last.pt")
    last = Checkpoint.load(path)
    if stage == "scst" or config.xe.init:
        config = inherit(config, last, path)
    objects = _training_objects(config, splits, last.vocabulary)
    digests = input_digests(config, stage, splits, contents, objects)
    images = len(trained_rows(config, stage, splits["train"]))
    require_same_run(config, digests, last, path, images, exact=exact)
    if (best := path.with_name("best.pt")).exists():
        Checkpoint.load(best)


def check_parts(config: Config, stage: str, splits: Splits) -> None:
    """Refuse a name that nothing has registered, and a stage without images."""
    require_parts(config.model)
    require_metrics(config, splits["val"])
    LOSSES.require(*names_in(getattr(config, stage).losses or ""))
    # Later, the checkpoint holds the entries.
    if stage == "xe" and not config.xe.init:
        DICTIONARIES.require(*config.dictionaries.parts())
    if stage == "scst":
        REWARDS.require(config.scst.reward)
        trained_rows(config, stage, splits["train"])


def _is_stale(config: Config, stage: str) -> bool:
    return stage == "scst" and not config.scst.init and scst_is_stale(Path(config.out))


def _has_begun(config: Config, stage: str) -> bool:
    last = Path(config.out, stage, "last.pt")
    if not last.exists() and last.with_name("best.pt").exists():
        raise ChangedInputs(
            f"{last}: missing, as after `ciic clean`, and training anew would overwrite best.pt. "
            "Restore it, or choose another output folder with "
            f"{stage}.init={last.with_name('best.pt')}."
        )
    return last.exists()


def check_grounding(config: Config) -> None:
    """Refuse the parts of `grounded` that cannot work with these data."""
    xe = config.xe
    if config.grounded and config.data.instances is None and (xe.swap or xe.closeup or xe.backdoor):
        raise InputError("xe.swap, xe.closeup and xe.backdoor need boxes. Set data.instances.")
    if config.grounded and config.model.whole and (xe.swap or xe.closeup):
        raise InputError(
            "xe.swap and xe.closeup edit regions, and the whole photo's region would still show "
            "what they removed. Extract the features with primary.whole=false."
        )


def _training_objects(
    config: Config, splits: Splits, vocabulary: Vocabulary
) -> TrainingObjects | None:
    if not config.grounded:
        return None
    data = config.data
    check_grounding(config)
    objects = TrainingObjects(
        data.instances, splits["train"], vocabulary, data.object_words, every(splits)
    )
    if objects.present.any():
        return objects
    logger.warning(
        "No training caption names an object of %s, so there is no evidence check. List your "
        "own objects in a file, and set data.object_words.",
        data.object_words or "COCO's 80 classes",
    )
    return None


def initial_path(config: Config, stage: str) -> Path | None:
    """The checkpoint that the stage starts from, if not new weights."""
    if init := getattr(config, stage).init:
        if not Path(init).is_file():
            raise InputError(f"{init}: no such checkpoint. Correct or remove {stage}.init.")
        return Path(init)
    if stage == "xe":
        return None
    best = Path(config.out, "xe", "best.pt")
    if not best.is_file():
        raise InputError(f"{best}: missing, and SCST starts from it. Run --stage xe first.")
    return best


def xe_score(config: Config) -> float | None:
    """The score on val of the run's best XE model."""
    best = Path(config.out, FROM_XE)
    return Checkpoint.load(best).val_scores.get(config.select) if best.is_file() else None


def stage_config(stage: str, name: str | Path | None, overrides: Sequence[str]) -> Config:
    """The paper's settings, or for SCST those of the run, with a file's and then the overrides."""
    told = merged(Config(), name, overrides)
    last = Path(told.out, "scst", "last.pt")
    source = last if last.exists() and not _is_stale(told, stage) else None
    if stage == "xe" or not (source := source or initial_path(told, stage)):
        config = load_config(name or "paper", overrides)
    else:
        config = Checkpoint.load(source).config
        config.out = told.out
        if source != last:
            config.scst.init = told.scst.init
        configured(config, name, overrides)
    keep_precision(config, stage, given_keys(name, overrides))
    return config


def keep_precision(config: Config, stage: str, given: Collection[str]) -> None:
    """A run that has begun keeps its own, whatever its preset has now, unless one is `given`."""
    if "precision" in given:
        return
    stages = ["xe"] if _is_stale(config, stage) else [stage, "xe"]
    paths = [Path(config.out, each, name) for each in stages for name in ("last.pt", "best.pt")]
    if stored := next(filter(Path.is_file, paths), None):
        config.precision = stored_config(stored).precision


def inherit(config: Config, start: Checkpoint, path: Path) -> Config:
    """`config` with the architecture of the checkpoint that it starts from."""
    least = config.data.min_count if config.xe.adapt else start.config.data.min_count
    theirs = dataclasses.replace(start.config)
    theirs.data = dataclasses.replace(theirs.data, min_count=least)
    if changed := [key for key in changed_settings(config, theirs) if key.startswith(_INHERITED)]:
        logger.info("Taking %s from %s.", ", ".join(changed), path)
    data = dataclasses.replace(
        config.data, min_count=theirs.data.min_count, iod_regions=theirs.data.iod_regions
    )
    if theirs.model.uft and data.iod is None:
        raise InputError(f"{path}: was trained on two views. Set data.iod.")
    plugins = config.plugins | theirs.model_plugins()
    return dataclasses.replace(
        config, data=data, model=theirs.model, dictionaries=theirs.dictionaries, plugins=plugins
    )


def new_checkpoint(
    config: Config, train: Sequence[CaptionedImage], views: Views, group: Group
) -> Checkpoint:
    captions = [caption for image in train for caption in image.tokenized]
    least = least_count(config, train)
    vocabulary = Vocabulary.build(captions, least)
    if not vocabulary.words:
        raise InputError(
            f"{config.data.captions}: no training word occurs {least} times. Lower data.min_count."
        )
    infos = {
        name: ViewInfo(store.width, store.provenance.fingerprint, store.provenance.description)
        for name, store in views.stores.items()
    }
    widths = {name: info.width for name, info in infos.items()}
    tables = group.from_leader(lambda: build_tables(config, vocabulary, train))
    model = build_model(config, len(vocabulary), widths, tables)
    if config.model.standardise:
        sample = train[:: math.ceil(len(train) / _SCALE_IMAGES)]
        model.encoder.fit_scales(views.batch([image.id for image in sample]))
    spelling = Spelling.learn((text for image in train for text in image.captions), vocabulary)
    return Checkpoint(
        config, vocabulary, infos, model, visual_names=tables.visual_names, spelling=spelling
    )
