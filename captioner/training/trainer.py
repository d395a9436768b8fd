"""The training loop of one stage, with validation, checkpoints and resume."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from ciic.grounded.batches import GroundedBatches

from .. import __version__
from ..config import Config, StageConfig
from ..data.batches import Batches, Targets, plan_batches
from ..data.overlap import Splits
from ..errors import TrainingError
from ..generation.effects import describe_effects
from ..generation.inference import StoreCaptioner
from ..runtime.devices import choose_device
from ..runtime.processes import Group, join_group, require_shared
from ..runtime.signals import Stopped, deferred_stop
from ..storage.locks import lock_folder
from ..storage.writing import write_json, write_text
from .compiling import uncompiled
from .objectives import CrossEntropy, Objective, SelfCritical
from .optimizer import learning_rate
from .own_losses import OwnLosses
from .progress import Progress
from .replayed_step import build_stepper
from .resuming import DIVERGED
from .reward import RewardTask, build_reward
from .splitting import stored_splits, trained_rows
from .start import open_stage, xe_score
from .step import divide_batch
from .validation import validate

logger = logging.getLogger(__name__)


def train(config: Config, stage: str, splits: Splits | None = None) -> list[dict[str, Any]]:
    """Train "xe" or "scst" in `config.out`, going on from its last checkpoint if there is one.

    Returns one record for each validation. `splits` saves reading the caption file again.
    Under torchrun, every process calls this.
    """
    with join_group(config.device) as group, contextlib.ExitStack() as stack:
        require_shared(Path(config.out), group.gather, leads=group.leads)
        splits = splits or group.from_leader(lambda: stored_splits(config, stage))
        group.from_leader(lambda: stack.enter_context(lock_folder(Path(config.out))))
        return Trainer(config, stage, splits, group).run()


class Trainer:
    def __init__(
        self, config: Config, stage: str, splits: Splits, group: Group | None = None
    ) -> None:
        self.folder, self.splits = Path(config.out, stage), splits
        self.settings: StageConfig = getattr(config, stage)
        self.group = group or Group(choose_device(config.device))
        torch.manual_seed(config.seed)
        start = open_stage(config, stage, splits, self.group)
        self.state, self.views, self.digests, self.objects = start
        self.model = self.state.model.to(self.group.device)
        self.stepper = build_stepper(self.model, config, stage, self.group)
        if not self.group.leads:
            # Its own dropout masks and samples.
            seed = np.random.SeedSequence([config.seed, self.group.rank, self.state.step])
            torch.manual_seed(int(seed.generate_state(1)[0]))
        self.history: list[dict[str, Any]] = []
        if saved := self.state.training:
            self.stepper.load_state_dict(saved)
            self.history, self.state.training = saved["history"], None
        self.rows = trained_rows(config, stage, splits["train"])
        self.epoch_steps = math.ceil(len(self.rows) / self.settings.batch_size)
        self.total_steps = self.settings.steps_for(len(self.rows))
        self.to_beat = xe_score(config) if stage == "scst" else None

    def run(self) -> list[dict[str, Any]]:
        state = self.state
        if state.step >= self.total_steps and not self._validation_is_due():
            logger.info("%s: already trained for %d steps.", self.folder, state.step)
            return self.history
        if self.group.leads:
            ids = {name: [image.id for image in images] for name, images in self.splits.items()}
            write_json(self.folder.parent / "split.json", ids)
            settings = yaml.safe_dump(dataclasses.asdict(state.config), sort_keys=False)
            write_text(self.folder / "config.yaml", settings)
        self._prepare_task()
        self.progress = Progress(self.folder, state.step, self.total_steps, self.group)
        self.progress.log(
            f"CIIC {__version__} trains {state.stage.upper()} to step {self.total_steps}, on "
            f"{len(self.rows)} images, with {self.group.size} x {self.group.device}"
        )
        self._log_news()
        try:
            while self._validation_is_due() or state.step < self.total_steps:
                if self._validation_is_due():
                    self._validate()
                else:
                    with deferred_stop() as stop_requested:
                        self._train_epoch(stop_requested)
        except FloatingPointError as error:
            self.progress.log(str(error))
            if self.group.leads:
                write_text(self.folder / DIVERGED, f"{error}\n")
            raise TrainingError(
                f"{state.stage.upper()}, by step {state.step}: {error} Checkpoints in "
                f"{self.folder} are as they were. Lower {state.stage}.lr or set "
                f"{state.stage}.clip_norm, and run again. If that fails too, remove that folder."
            ) from error
        finally:
            self.stepper.close()
            self._log_news()
            self.progress.close()
        return self.history

    def _log_news(self) -> None:
        for line in self.stepper.news:
            logger.info("%s: %s", self.state.stage.upper(), line)
            self.progress.log(line)
        self.stepper.news.clear()

    def _prepare_task(self) -> None:
        config, vocabulary, images = self.state.config, self.state.vocabulary, self.splits["train"]
        task = RewardTask(images, vocabulary, config)
        own = OwnLosses(self.settings.losses, task)
        self.objective: Objective
        if self.state.stage == "xe":
            xe, targets = config.xe, Targets(images, vocabulary, config.data.max_words)
            self.batches, self.sizes = Batches(images, self.views, targets), targets.words
            if self.objects and (xe.backdoor or xe.swap or xe.closeup):
                self.batches = GroundedBatches(images, self.views, targets, self.objects, config)
            self.batches.drop_regions = xe.drop_regions
            self.objective = CrossEntropy(config.xe.label_smoothing, own)
        else:
            self.batches, self.sizes = Batches(images, self.views), np.ones(len(images), np.int64)
            reward = build_reward(task, self.objects)
            self.objective = SelfCritical(config.scst, config.decode.max_words, reward, own)

    def _train_epoch(self, stop_requested: Callable[[], bool]) -> None:
        """Train until the epoch ends, a validation is due or a stop is asked. Saves when due."""
        state, settings, config, group = self.state, self.settings, self.state.config, self.group
        epoch, position = divmod(state.step, self.epoch_steps)
        plan = plan_batches(len(self.rows), settings.batch_size, (config.seed, epoch))
        if self.batches.targets and config.xe.captions:
            self.batches.targets.draw(config.xe.captions, (config.seed, epoch))
        count = self.total_steps - state.step
        if period := settings.validate_steps:
            count = min(count, period - state.step % period)
        steps = [
            divide_batch([self.rows[k] for k in batch], self.sizes, group, settings.accumulate)
            for batch in plan[position : position + count]
        ]
        workers = config.data.workers
        if workers is None:
            workers = 4 if group.device.type == "cuda" else 0
        passes = [part.indices for parts in steps for part in parts]
        self.batches.epoch, self.batches.pads = epoch, self.stepper.pads
        batches = self.batches.load(passes, workers, group.device)
        self.model.train()
        for parts in steps:
            state.step += 1
            rate = learning_rate(settings, config.model.width, state.step, self.total_steps)
            result = self.stepper(self.objective, batches, [part.share for part in parts], rate)
            self.progress.add_step(result, rate)
            self._log_news()
            stops = group.any(stop_requested())
            # Before a validation too, which a stop can then cut short at no loss.
            if stops or self._validation_is_due() or state.step % settings.checkpoint_steps == 0:
                self._save_last()
            if stops:
                self.progress.log("stopped and saved")
                logger.info("Saved step %d in %s.", state.step, self.folder / "last.pt")
                if not stop_requested():
                    raise Stopped
                return
            if self.stepper.pads != self.batches.pads:
                # The rest of the epoch needs another loader.
                return

    def _validation_is_due(self) -> bool:
        step, settings = self.state.step, self.settings
        periods = filter(
            None, (self.epoch_steps * settings.validate_epochs, settings.validate_steps)
        )
        done = self.history[-1]["step"] if self.history else 0
        return step > done and (
            any(step % each == 0 for each in periods) or step >= self.total_steps
        )

    def _validate(self) -> None:
        state, group, images = self.state, self.group, self.splits["val"]
        with uncompiled():
            evaluation, loss, effects = validate(StoreCaptioner(state, self.views), images, group)
        scores = state.val_scores = evaluation.scores
        diagnostics = {k: v for k, v in evaluation.diagnostics.items() if v is not None}
        # A tie goes to the later model: on a very small val split, every CIDEr can be 0.
        chosen = state.config.select
        best = all(scores[chosen] >= record["scores"][chosen] for record in self.history)
        epoch, values = state.step / self.epoch_steps, scores | diagnostics
        record = {"step": state.step, "epoch": epoch, "scores": scores, "diagnostics": diagnostics}
        self.history.append(record | {"loss": loss, "effects": effects})
        shown = dict.fromkeys(("BLEU-4", "ROUGE-L", "CIDEr", chosen, "BadEndings"))
        summary = ", ".join([*(f"{name} {values[name]:.1f}" for name in shown), f"loss {loss:.3f}"])
        is_worse = self.to_beat is not None and scores[chosen] < self.to_beat
        verdict = f" (below XE's {self.to_beat:.1f})" if is_worse else " (best)" * best
        logger.info("%s epoch %.3g, val: %s%s", state.stage.upper(), epoch, summary, verdict)
        self.progress.log(f"epoch {epoch:.3g}, val: {summary}{verdict}")
        for line in describe_effects(effects):
            self.progress.log(line)
        self.progress.plot("val", values | {"loss": loss} | effects)
        self.progress.show(state.config.data, images, evaluation.captions)
        with deferred_stop():
            if group.leads:
                if best:
                    state.save(self.folder / "best.pt")
                write_json(self.folder / "history.json", self.history)
            self._save_last()

    def _save_last(self) -> None:
        # So that a diverged model never replaces a good one.
        self.progress.read_losses()
        if not torch.stack([p.isfinite().all() for p in self.model.parameters()]).all():
            raise FloatingPointError("The weights are not finite.")
        training = {**self.stepper.state_dict(), "history": self.history, **self.digests}
        training["images"] = len(self.rows)
        if self.group.leads:
            dataclasses.replace(self.state, training=training).save(self.folder / "last.pt")
            (self.folder / DIVERGED).unlink(missing_ok=True)
        # torchrun ends every process as soon as one has left.
        self.group.any(False)
