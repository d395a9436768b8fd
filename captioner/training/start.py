"""What a stage starts from: new weights, an earlier stage, or its own last checkpoint."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..checkpoint import FROM_XE, Checkpoint, ViewInfo
from ..config import Config, require_ciic_for
from ..data.batches import Views
from ..data.contents import marks_of
from ..data.images import CaptionedImage, split_again
from ..data.splits import Splits
from ..data.vocabulary import Vocabulary
from ..errors import ChangedInputs, InputError
from ..modeling.model import build_model, require_parts
from ..registry import DICTIONARIES, LOSSES, REWARDS, names_in
from ..runtime.processes import Group
from .dictionaries import build_tables
from .hooks import Source, StageHook, StageTask, open_hooks
from .resuming import input_digests, record_start, require_same_run
from .splitting import trained_rows
from .stage_settings import inherit, initial_path, is_stale
from .text_settings import with_text_for, with_text_of
from .validation import require_metrics

logger = logging.getLogger(__name__)

# `model.standardise` measures at most this many images.
_SCALE_IMAGES = 500


class Start(NamedTuple):
    state: Checkpoint
    views: Views
    # Hashes of the data, by which a resumed stage knows them.
    digests: dict[str, str]
    hooks: list[StageHook]
    # With the model's own tokens.
    splits: Splits


def open_stage(config: Config, stage: str, splits: Splits, group: Group) -> Start:
    """Check a stage's data and settings, then load or build the model that it starts from."""
    # Asked once, as the first process may move the folder while the others still look.
    stale = group.from_leader(lambda: is_stale(config, stage))
    source = stage_source(config, stage, begins_anew=stale)
    task = stage_task(config, stage, splits, source, group)
    check_parts(task.config, stage, splits)
    views, hooks = _checked_views(task), open_hooks(task)
    state = _first_state(task, views, hooks)

    primary = views.stores["primary"]
    contents = {i.id: primary.content(i.id) for i in (*splits["train"], *splits["val"])}
    digests = input_digests(task, hooks, state.vocabulary, contents, views)
    if task.is_resumed:
        require_same_run(task, digests)

    for hook in hooks:
        hook.prepare(state, views, digests)
    state.code = task.config.model_code()
    state.seen = marks_of(splits["train"], contents)
    if source:
        state.seen |= source.checkpoint.seen or frozenset()
    group.from_leader(lambda: record_start(task, digests, stale=stale))
    return Start(state, views, digests, hooks, task.splits)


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


def xe_score(config: Config) -> float | None:
    """The score on val of the run's best XE model."""
    best = Path(config.out, FROM_XE)
    return Checkpoint.load(best).val_scores.get(config.select) if best.is_file() else None


def least_count(config: Config, train: Sequence[CaptionedImage]) -> int:
    """How often a word must occur. If unset, 2 to 5 times, by the amount of text."""
    captions = sum(len(image.tokenized) for image in train)
    return config.data.min_count or min(5, 2 + captions // 5000)


def has_begun(config: Config, stage: str) -> bool:
    last = Path(config.out, stage, "last.pt")
    if not last.exists() and last.with_name("best.pt").exists():
        raise ChangedInputs(
            f"{last}: missing, as after `ciic clean`, and training anew would overwrite best.pt. "
            "Restore it, or choose another output folder with "
            f"{stage}.init={last.with_name('best.pt')}."
        )
    return last.exists()


def stage_source(config: Config, stage: str, *, begins_anew: bool) -> Source | None:
    is_resumed = not begins_anew and has_begun(config, stage)
    path = Path(config.out, stage, "last.pt") if is_resumed else initial_path(config, stage)
    return Source(path, Checkpoint.load(path), is_resumed) if path else None


def stage_task(
    config: Config, stage: str, splits: Splits, source: Source | None, group: Group
) -> StageTask:
    config, train = _settled(config, stage, source), splits["train"]
    if source and (source.is_resumed or stage == "scst" or not config.xe.adapt):
        config = with_text_of(config, source.checkpoint.config)
        theirs = source.checkpoint.vocabulary.splitting
        if config.data.splitting != theirs and not source.is_resumed:
            raise InputError(f"{source.path}: has data.splitting={theirs}. Set that, or auto.")
    else:
        config = with_text_for(config, train)
    own = {name: split_again(images, config.data.splitting) for name, images in splits.items()}
    return StageTask(config, stage, own, source, group)


def _settled(config: Config, stage: str, source: Source | None) -> Config:
    """The settings as the stage will use them."""
    require_ciic_for(config, stage)
    if config.grounded and not config.can_ground():
        logger.warning(
            "Training without `grounded`, which needs boxes: set data.instances. Or, to learn from "
            "the captions alone, set data.objects=captions."
        )
        config = dataclasses.replace(config, grounded=False)
    if not source or is_warm(config, stage, source):
        return config
    if not source.is_resumed and (changed := source.checkpoint.changed_code()):
        raise ChangedInputs(
            f"{source.path}: {changed} has changed since it was trained. Restore it, or give that "
            "file as xe.init with xe.warm_start=true."
        )
    if stage == "scst" or config.xe.init:
        return inherit(config, source.checkpoint, source.path)
    return config


def is_warm(config: Config, stage: str, source: Source) -> bool:
    return stage == "xe" and config.xe.warm_start and not source.is_resumed


def _checked_views(task: StageTask) -> Views:
    config, splits = task.config, task.splits
    views = Views(config)
    for name, store in views.stores.items():
        if task.source and name in task.source.checkpoint.views:
            task.source.checkpoint.require_view(name, store.provenance, store.path)
        task.group.from_leader(store.verify)
    views.require([*splits["train"], *splits["val"]])
    if config.model.whole and not views.stores["primary"].has_whole():
        raise InputError(
            f"{config.data.primary}: has no region for the whole photo. Extract it with "
            "primary.whole=true, or set model.whole=false."
        )
    return views


def _first_state(task: StageTask, views: Views, hooks: Sequence[StageHook]) -> Checkpoint:
    if task.source is None:
        state = new_checkpoint(task, _new_vocabulary(task.config, task.splits["train"]), views)
    else:
        state = dataclasses.replace(task.source.checkpoint, config=task.config)
    if task.is_resumed:
        return state
    # Only the weights carry over to a new stage: an old optimiser would bring back the old rate.
    state = dataclasses.replace(state, stage=task.stage, step=0, val_scores={}, training=None)
    for hook in hooks:
        state = hook.begin(state)
    return state


def _new_vocabulary(config: Config, train: Sequence[CaptionedImage]) -> Vocabulary:
    least = least_count(config, train)
    captions = (text for image in train for text in image.tokenized)
    vocabulary = Vocabulary.build(captions, least, config.data.splitting)
    if not vocabulary.words:
        raise InputError(
            f"{config.data.captions}: no training word occurs {least} times. Lower data.min_count."
        )
    return vocabulary


def new_checkpoint(task: StageTask, vocabulary: Vocabulary, views: Views) -> Checkpoint:
    config, train, group = task.config, task.splits["train"], task.group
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
    return Checkpoint(config, vocabulary, infos, model, visual_names=tables.visual_names)
