"""The training loop of one stage, with validation, checkpoints and resume."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from .checkpoint import Checkpoint
from .config import Config, StageConfig
from .data.annotations import CaptionedImage, read_splits
from .data.batches import Batch, Batches, Targets, Views, plan_batches
from .errors import InputError, TrainingError
from .files import write_json
from .inference import choose_device, score_split
from .modeling.model import CIIC
from .objectives import CrossEntropy, SelfCritical, StepResult
from .optimization import build_optimizer, learning_rate
from .reward import CiderReward
from .start import data_digest, inherit, initial_path, new_checkpoint, require_same_run

logger = logging.getLogger(__name__)

# Reading a loss waits for the GPU, so losses are read and checked only this often.
LOG_STEPS = 20

Splits = Mapping[str, Sequence[CaptionedImage]]


def train(config: Config, stage: str, splits: Splits | None = None) -> list[dict[str, Any]]:
    """Train "xe" or "scst" in `config.out`, going on from its last checkpoint if there is one.

    Returns one record for each validation. `splits` saves reading the caption file again.
    """
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("The captioner trains in one process. Start it without torchrun.")
    return Trainer(config, stage, splits or read_splits(config.data.captions)).run()


class Trainer:
    def __init__(self, config: Config, stage: str, splits: Splits) -> None:
        self.folder = Path(config.out, stage)
        self.settings: StageConfig = getattr(config, stage)
        self.device = choose_device(config.device)
        self.train_images, self.val_images = splits["train"], splits["val"]
        self.digest = data_digest(self.train_images, self.val_images)
        torch.manual_seed(config.seed)
        self.state = self._start(config, stage)
        self.model = self.state.model.to(self.device)
        self.optimizer = build_optimizer(self.model, self.settings)
        self.history: list[dict[str, Any]] = []
        self.unread: list[StepResult] = []
        if saved := self.state.training:
            self.optimizer.load_state_dict(saved["optimizer"])
            self.history = saved["history"]
            torch.set_rng_state(saved["cpu_random"])
            if self.device.type == "cuda" and saved["cuda_random"] is not None:
                torch.cuda.set_rng_state(saved["cuda_random"], self.device)
            self.state.training = None
        self.epoch_steps = math.ceil(len(self.train_images) / self.settings.batch_size)
        planned = self.settings.epochs * self.epoch_steps
        self.total_steps = min(planned, self.settings.max_steps or planned)

    def _start(self, config: Config, stage: str) -> Checkpoint:
        last = self.folder / "last.pt"
        resuming = last.exists()
        path = last if resuming else initial_path(config, stage)
        start = Checkpoint.load(path) if path else None
        if path and start and (stage == "scst" or self.settings.init):
            config = inherit(config, start, path)
        self.views = Views(config)
        if start and resuming:
            require_same_run(config, self.digest, start, last)
        self.views.require([*self.train_images, *self.val_images])
        if start is None:
            return new_checkpoint(config, self.train_images, self.views)
        for name, store in self.views.stores.items():
            start.require_view(name, store.provenance, store.path)
        if resuming:
            return dataclasses.replace(start, config=config)
        # Only the weights carry over: an old optimiser would bring back the old rate.
        return Checkpoint(config, start.vocabulary, start.views, start.model, stage)

    def run(self) -> list[dict[str, Any]]:
        state = self.state
        if state.step >= self.total_steps:
            logger.info("%s: already trained for %d steps.", self.folder, state.step)
            if self.history and self.history[-1]["step"] == state.step:
                return self.history
        title, first = state.stage.upper(), state.step
        with (
            # Points logged after the checkpoint that we resume from are dropped.
            SummaryWriter(str(self.folder / "tensorboard"), purge_step=first + 1) as self.curves,
            tqdm(desc=title, initial=first, total=self.total_steps, unit="step") as self.bar,
        ):
            try:
                self._run_epochs()
            except FloatingPointError as error:
                raise TrainingError(
                    f"{title}, by step {state.step}: {error} Checkpoints in {self.folder} are as "
                    f"they were. Lower {state.stage}.lr or set {state.stage}.clip_norm."
                ) from error
        return self.history

    def _run_epochs(self) -> None:
        state, settings, config = self.state, self.settings, self.state.config
        batches, objective = self._task()
        workers = config.data.workers
        if workers is None:
            workers = 4 if self.device.type == "cuda" else 0
        while state.step < self.total_steps:
            epoch, position = divmod(state.step, self.epoch_steps)
            plan = plan_batches(len(self.train_images), settings.batch_size, (config.seed, epoch))
            plan = plan[position : position + self.total_steps - state.step]
            self.model.train()
            for batch in batches.load(plan, workers, self.device):
                self._step(objective, batch)
                epoch_ends = state.step % (self.epoch_steps * settings.validate_epochs) == 0
                if epoch_ends and state.step < self.total_steps:
                    self._validate()
                elif state.step % settings.checkpoint_steps == 0 and state.step < self.total_steps:
                    self._save_last()
        self._validate()

    def _task(self) -> tuple[Batches, Callable[[CIIC, Batch], StepResult]]:
        config, vocabulary, images = self.state.config, self.state.vocabulary, self.train_images
        if self.state.stage == "xe":
            targets = Targets(images, vocabulary, config.data.max_words)
            return Batches(images, self.views, targets), CrossEntropy(config.xe.label_smoothing)
        reward = CiderReward(images, vocabulary)
        return Batches(images, self.views), SelfCritical(
            config.scst, config.decode.max_words, reward
        )

    def _step(self, objective: Callable[[CIIC, Batch], StepResult], batch: Batch) -> None:
        state = self.state
        state.step += 1
        rate = learning_rate(self.settings, state.config.model.width, state.step, self.total_steps)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        result = objective(self.model, batch)
        torch.autograd.backward(result.loss)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.unread.append(result._replace(loss=result.loss.detach()))
        self.bar.update()
        if state.step % LOG_STEPS == 0:
            self._log()

    def _log(self) -> None:
        if not self.unread:
            return
        values = {"loss": float(torch.stack([result.loss for result in self.unread]).mean())}
        if rewards := [result.reward for result in self.unread if result.reward is not None]:
            values["reward"] = sum(rewards) / len(rewards)
        self.unread = []
        if not math.isfinite(values["loss"]):
            raise FloatingPointError("The loss is not finite.")
        self.bar.set_postfix(values, refresh=False)
        for name, value in {**values, "lr": self.optimizer.param_groups[0]["lr"]}.items():
            self.curves.add_scalar(f"train/{name}", value, self.state.step)

    def _require_finite(self) -> None:
        """Before any save, so that a diverged model never replaces a good one."""
        self._log()
        if not torch.stack([p.isfinite().all() for p in self.model.parameters()]).all():
            raise FloatingPointError("The weights are not finite.")

    def _validate(self) -> None:
        state = self.state
        self._require_finite()
        evaluation = score_split(state, self.val_images, self.views)[1]
        scores = state.val_scores = evaluation.scores
        diagnostics = {k: v for k, v in evaluation.diagnostics.items() if v is not None}
        # A tie goes to the later model: on a very small val split, every CIDEr can be 0.
        best = all(scores["CIDEr"] >= record["scores"]["CIDEr"] for record in self.history)
        epoch = state.step / self.epoch_steps
        self.history.append(
            {"step": state.step, "epoch": epoch, "scores": scores, "diagnostics": diagnostics}
        )
        values = scores | diagnostics
        for name, value in values.items():
            self.curves.add_scalar(f"val/{name}", value, state.step)
        shown = ("BLEU-4", "ROUGE-L", "CIDEr", "BadEndings")
        summary = ", ".join(f"{name} {values[name]:.1f}" for name in shown)
        logger.info(
            "%s epoch %.3g, val: %s%s", state.stage.upper(), epoch, summary, " (best)" * best
        )
        if best:
            state.save(self.folder / "best.pt")
        write_json(self.folder / "history.json", self.history)
        self._save_last()

    def _save_last(self) -> None:
        self._require_finite()
        on_gpu = self.device.type == "cuda"
        training = {
            "optimizer": self.optimizer.state_dict(),
            "history": self.history,
            "data": self.digest,
            "cpu_random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if on_gpu else None,
        }
        dataclasses.replace(self.state, training=training).save(self.folder / "last.pt")
