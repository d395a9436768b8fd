"""Training and scoring a study's trials, one at a time or in several processes."""

import contextlib
import functools
import logging
import multiprocessing
import multiprocessing.connection
import os
import shutil
import sys
from collections.abc import Collection, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Views, require_features
from captioner.data.contents import Contents
from captioner.data.splits import every
from captioner.data.store import FeatureStore
from captioner.errors import InputError, TrainingError
from captioner.generation.stored import StoreCaptioner, caption_images
from captioner.registry import load_plugins, named_plugins
from captioner.runtime.console import run_command
from captioner.runtime.devices import choose_device
from captioner.storage.reading import read_json
from captioner.storage.stage_records import StageRecord
from captioner.storage.writing import atomic_write
from captioner.training.resuming import DIVERGED
from captioner.training.text_settings import with_text_of
from captioner.training.trainer import train
from captioner.training.validation import xe_losses

from ..diagnostics.effects import effects_on
from ..grounded.stage import check_grounding
from ..runs.dataset_paths import DatasetPaths
from ..runs.detector.source import require_detectron2
from ..runs.placing import place_model
from ..runs.stages import check_stage, require_word_vectors
from ..views.extraction import check_store
from .design import Design, Trial
from .results import write_result
from .twins import train_beside
from .variants import Variant

logger = logging.getLogger(__name__)

_AP_FILE = Path("interventional", "ap.json")


def run_all(design: Design, runs: Sequence[Trial], jobs: int) -> None:
    # Whatever can be refused is refused here, before hours of work.
    needed = list(dict.fromkeys(each for run in runs for each in _trainings(run)))
    detectors = {run.variant.detector for run in needed if design.needs_detector(run)}
    if detectors:
        require_detectron2("Without data.iod, every variant but `base`")
        design.subject.boxes("The detector")
    for config in map(design.captioner, needed):
        require_word_vectors(config)
        check_grounding(config)
    design.subject.prepare()
    design.subject.scored(design.split)
    for run in needed:
        _check(design, run)
    _extract(design, {run.variant for run in needed}, detectors)
    groups: dict[Path, list[Trial]] = {}
    for run in runs:
        groups.setdefault(_twin(design, _trainings(run)[0]), []).append(run)
    if min(jobs, len(groups)) > 1:
        _run_side_by_side(design, list(groups.values()), min(jobs, len(groups)))
        return
    for number, group in enumerate(groups.values(), 1):
        logger.info("Run %d of %d: %s", number, len(groups), _name(group[0]))
        _train_and_score(design, group)


def _trainings(run: Trial) -> list[Trial]:
    """The models that a trial needs, in order: any that it starts from or shares XE with first."""
    variants = [run.variant.start, run.variant.before_scst, run.variant.trained]
    return [Trial(variant, run.seed) for variant in dict.fromkeys(variants) if variant]


def _check(design: Design, run: Trial) -> None:
    config, splits = design.captioner(run), design.subject.splits
    own = design.own_stores(run.variant)
    for view, path in own.items():
        if getattr(config.data, view):
            require_features(FeatureStore(path), every(splits))
    if "primary" in own:
        primary = FeatureStore(own["primary"])
        contents: Contents = {image.id: primary.content(image.id) for image in every(splits)}
    else:
        contents = design.photo_contents
    if run.variant.start and not Path(config.xe.init or "").exists():
        config.xe.init = None
    for stage in design.training:
        if not Path(config.out, stage, DIVERGED).exists():
            check_stage(config, stage, splits, contents, exact=True)


def _extract(design: Design, variants: Collection[Variant], detectors: Collection[str]) -> None:
    shared = design.stages()
    extracted = [each for each in variants if "primary" not in design.own_stores(each)]
    stages = {each.root: each for each in map(design.primary_stages, extracted)}
    for each in stages.values():
        # Opened now, so that an unknown encoder is refused before a detector trains.
        logger.info("Primary view: %s", each.primary.provenance.description)
        check_store(each.primary, "primary", each.photos(), each.folder())
    if detectors:
        shared = stages.pop(shared.root, shared)
        shared.extract(
            detectors,
            with_primary=any(design.primary_stages(v).root == shared.root for v in extracted),
        )
    for each in stages.values():
        each.extract(())


def _name(run: Trial) -> str:
    return f"{run.variant.trained.name}, seed {run.seed}"


def _twin(design: Design, run: Trial) -> Path:
    """The captioner that may have this trial's weights, which for most trials is their own."""
    config = design.captioner(run)
    shares = not (config.xe.swap or config.xe.closeup or config.xe.backdoor)
    return design.folder(Trial(run.variant.ungrounded, run.seed) if shares else run).captioner


def _train(design: Design, run: Trial) -> Checkpoint:
    config, (*earlier, _) = design.captioner(run), _trainings(run)
    if not (own := Path(config.out, "xe")).exists():
        for each in earlier:
            _train_stages(design, each, ["xe"])
        if run.variant.before_scst != run.variant:
            _share_stage(design.folder(earlier[-1]).captioner / "xe", own)
    _train_stages(design, run, design.training)
    checkpoint = Checkpoint.load(Path(config.out, design.stage, "best.pt"))
    place_model(checkpoint.model, choose_device(config.device))
    return checkpoint


def _train_stages(design: Design, run: Trial, stages: Sequence[str]) -> None:
    config, twin, splits = design.captioner(run), _twin(design, run), design.subject.splits
    _link_views(design, run)
    for stage in stages:
        if Path(config.out, stage, DIVERGED).exists():
            # A result names one rate, so its model may not have had two.
            StageRecord(Path(config.out, stage)).set_aside("it diverged")
        if twin == Path(config.out):
            train(config, stage, splits)
        else:
            train_beside(config, stage, splits, twin)


def _share_stage(finished: Path, wanted: Path) -> None:
    logger.info("%s differs only in SCST, and takes %s.", wanted.parent, finished)
    with atomic_write(wanted) as partial:
        shutil.copytree(finished, partial)


def _train_and_score(design: Design, runs: Sequence[Trial]) -> None:
    """Score these trials, which differ only in decoding, or in being `grounded`."""
    subject, trained = design.subject, functools.cache(functools.partial(_train, design))
    for run in sorted(runs, key=lambda run: run.variant != run.variant.ungrounded):
        checkpoint = trained(Trial(run.variant.trained, run.seed))
        checkpoint.config = with_text_of(design.captioner(run), checkpoint.config)
        member = StoreCaptioner(checkpoint, Views(checkpoint.config))
        images = subject.scored(design.split)
        kept = subject.keep(caption_images([member], images), design.split)
        by_id = sorted(images, key=lambda image: image.id)
        losses = xe_losses(member, by_id) if subject.has_losses else None
        effects = _of_detector(design, run) | effects_on(member, subject.splits["val"])
        tallies = subject.tallies(kept, design.split)
        write_result(design.result(run), design.settings(run), kept, tallies, effects, losses)


def _of_detector(design: Design, run: Trial) -> dict[str, float]:
    if not design.needs_detector(run):
        return {}
    saved = read_json(design.stages().folder(run.variant.detector).detector / _AP_FILE)
    wanted = [name for name in saved if name in ("AP", "AP50") or name.startswith("Z/")]
    return {name: saved[name] for name in wanted if saved[name] is not None}


def _link_views(design: Design, run: Trial) -> None:
    """Link the shared stores into a trial's folder, so that it works as a run folder."""
    folder, stages, subject = design.folder(run), design.stages(), design.subject
    DatasetPaths(subject.captions, subject.images, subject.instances).save(
        folder, design.preset_name
    )
    sources = {}
    if "primary" not in design.own_stores(run.variant):
        sources["primary"] = design.primary_stages(run.variant).folder()
    if design.needs_detector(run):
        sources["iod"] = stages.folder(run.variant.detector)
    for view, source in sources.items():
        for link, target in (
            (folder.store(view), source.store(view)),
            (folder.extractor(view), source.extractor(view)),
        ):
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink() and not link.exists():
                _link(link, target)


def _link(link: Path, target: Path) -> None:
    """Windows lets only some users make symbolic links, but all of them hard ones."""
    try:
        link.symlink_to(os.path.relpath(target, link.parent))
    except OSError:
        if target.exists():
            link.hardlink_to(target)


def _run_side_by_side(design: Design, groups: list[list[Trial]], jobs: int) -> None:
    """A process for each model, with its share of the cores, or with the GPUs in turn."""
    context, threads = multiprocessing.get_context("spawn"), max(1, torch.get_num_threads() // jobs)
    waiting = groups[::-1]
    failed: list[tuple[int, Trial]] = []
    running: dict[int, tuple[BaseProcess, list[Trial]]] = {}
    try:
        while running or (waiting and not failed):
            while waiting and not failed and len(running) < jobs:
                slot, group = min(set(range(jobs)) - running.keys()), waiting.pop()
                started = len(groups) - len(waiting)
                logger.info("Run %d of %d: %s", started, len(groups), _name(group[0]))
                arguments = design, group, slot, threads, named_plugins
                child = context.Process(target=_in_process, args=arguments)
                child.start()
                running[slot] = child, group
            multiprocessing.connection.wait([process.sentinel for process, _ in running.values()])
            for slot, (process, group) in list(running.items()):
                if process.exitcode is not None:
                    del running[slot]
                    failed += [(process.exitcode, group[0])] if process.exitcode else []
    finally:
        # Each saves its step before it obeys.
        for process, _ in running.values():
            process.terminate()
        for process, _ in running.values():
            process.join()
    if failed:
        status, run = failed[0]
        kind = InputError if status == 2 else TrainingError
        raise kind(f"{_name(run)}: ended with status {status}; see above. Finished runs are kept.")


def _in_process(
    design: Design, runs: Sequence[Trial], slot: int, threads: int, plugins: Sequence[str]
) -> None:
    torch.set_num_threads(threads)
    load_plugins(plugins)
    if design.preset().captioner.device in ("auto", "cuda") and torch.cuda.is_available():
        torch.cuda.set_device(slot % torch.cuda.device_count())
    with contextlib.redirect_stdout(sys.stderr):
        sys.exit(run_command(lambda: _train_and_score(design, runs)))
