"""The training loop of one stage, with validation, checkpoints and resume."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from .. import __version__
from ..checkpoint import STAGES
from ..config import Config, StageConfig
from ..data.batches import Batches, Targets, plan_batches
from ..data.splits import Splits
from ..errors import InputError, TrainingError
from ..generation.stored import StoreCaptioner
from ..modeling.model import CIIC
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
from .recordable import NOT_REPLAYED, obstacle
from .resuming import DIVERGED
from .reward import RewardTask, build_reward
from .splitting import stored_splits, trained_rows
from .stage_settings import stage_config
from .start import open_stage, xe_score
from .step import Share, Stepper, divide_batch
from .validation import Validation, validate

logger = logging.getLogger(__name__)


def train_stage(
    stage: str, config: str | Path | None = None, settings: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """As `train.py --stage STAGE --config CONFIG key=value ...`. It returns what `train` does."""
    if stage not in STAGES:
        raise InputError(f"The stage must be xe or scst, not {stage!r}.")
    return train(stage_config(stage, config, settings), stage)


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


def build_stepper(model: CIIC, config: Config, stage: str, group: Group) -> Stepper:
    """On CUDA, steps are replayed as graphs wherever that is possible."""
    if group.device.type != "cuda":
        return Stepper(model, config, stage, group)
    if cause := obstacle(model, config, stage, group):
        stepper = Stepper(model, config, stage, group)
        stepper.news.append(NOT_REPLAYED.format(cause))
        return stepper
    from .replayed_step import ReplayedStepper

    return ReplayedStepper(model, config, stage, group)


class Trainer:
    def __init__(
        self, config: Config, stage: str, splits: Splits, group: Group | None = None
    ) -> None:
        self.folder = Path(config.out, stage)
        self.settings: StageConfig = getattr(config, stage)
        self.group = group or Group(choose_device(config.device))
        torch.manual_seed(config.seed)
        start = open_stage(config, stage, splits, self.group)
        self.state, self.views, self.digests, self.hooks, self.splits = start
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
        self.epoch_steps: int = math.ceil(len(self.rows) / self.settings.batch_size)
        self.total_steps: int = self.settings.steps_for(len(self.rows))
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
            targets = Targets(images, vocabulary, config.data.word_limit())
            self.batches, self.sizes = Batches(images, self.views, targets), targets.words
            for hook in self.hooks:
                self.batches = hook.batches(self.batches)
            self.batches.drop_regions = config.xe.drop_regions
            self.objective = CrossEntropy(config.xe.label_smoothing, own)
        else:
            self.batches, self.sizes = Batches(images, self.views), np.ones(len(images), np.int64)
            reward = build_reward(task)
            for hook in self.hooks:
                reward = hook.reward(reward)
            self.objective = SelfCritical(config.scst, config.decode.word_limit(), reward, own)

    def _plan_steps(self) -> list[list[Share]]:
        """This process's passes for each step, to the end of the epoch or the next validation."""
        state, settings = self.state, self.settings
        epoch, position = divmod(state.step, self.epoch_steps)
        seed = state.config.seed, epoch
        self.batches.epoch = epoch
        if self.batches.targets and state.config.xe.captions:
            self.batches.targets.draw(state.config.xe.captions, seed)
        count = self.total_steps - state.step
        if period := settings.validate_steps:
            count = min(count, period - state.step % period)
        plan = plan_batches(len(self.rows), settings.batch_size, seed)[position:][:count]
        batches = ([self.rows[place] for place in batch] for batch in plan)
        return [divide_batch(each, self.sizes, self.group, settings.accumulate) for each in batches]

    def _train_epoch(self, stop_requested: Callable[[], bool]) -> None:
        """Train until the epoch ends, a validation is due or a stop is asked. Saves when due."""
        state, settings, config, group = self.state, self.settings, self.state.config, self.group
        steps, workers = self._plan_steps(), config.data.workers
        if workers is None:
            workers = 4 if group.device.type == "cuda" else 0
        self.batches.pads = self.stepper.pads
        passes = [share.indices for shares in steps for share in shares]
        batches = self.batches.load(passes, workers, group.device)
        self.model.train()
        for shares in steps:
            state.step += 1
            rate = learning_rate(settings, config.model.width, state.step, self.total_steps)
            result = self.stepper(self.objective, batches, [share.weight for share in shares], rate)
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
        last_validated: int = self.history[-1]["step"] if self.history else 0
        if step <= last_validated:
            return False
        if settings.validate_steps and step % settings.validate_steps == 0:
            return True
        return step % (self.epoch_steps * settings.validate_epochs) == 0 or step >= self.total_steps

    def _validate(self) -> None:
        state, chosen = self.state, self.state.config.select
        member, effects = StoreCaptioner(state, self.views), dict[str, float]()
        with uncompiled():
            found = validate(member, self.splits["val"], self.group)
            for hook in self.hooks:
                effects |= hook.validated(member, found.evaluation.captions, self.progress)
        scores = state.val_scores = found.evaluation.scores
        # A tie goes to the later model: on a very small val split, every CIDEr can be 0.
        is_best = all(scores[chosen] >= record["scores"][chosen] for record in self.history)
        diagnostics = {k: v for k, v in found.evaluation.diagnostics.items() if v is not None}
        self.history.append(
            {
                "step": state.step,
                "epoch": state.step / self.epoch_steps,
                "scores": scores,
                "diagnostics": diagnostics,
                "loss": found.loss,
                "effects": effects,
            }
        )
        self._report(found, scores | diagnostics | effects, is_best)
        with deferred_stop():
            if self.group.leads:
                if is_best:
                    state.save(self.folder / "best.pt")
                write_json(self.folder / "history.json", self.history)
            self._save_last()

    def _report(self, found: Validation, values: dict[str, float], is_best: bool) -> None:
        state, chosen = self.state, self.state.config.select
        # BadEndings is among `ciic`'s diagnostics.
        shown = dict.fromkeys(("BLEU-4", "ROUGE-L", "CIDEr", chosen, "BadEndings"))
        line = f"epoch {state.step / self.epoch_steps:.3g}, val: "
        line += "".join(f"{name} {values[name]:.1f}, " for name in shown if name in values)
        line += f"loss {found.loss:.3f}"
        if self.to_beat is not None and values[chosen] < self.to_beat:
            line += f" (below XE's {self.to_beat:.1f})"
        elif is_best:
            line += " (best)"
        logger.info("%s %s", state.stage.upper(), line)
        self.progress.log(line)
        self.progress.plot("val", values | {"loss": found.loss})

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
