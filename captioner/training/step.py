"""One optimiser step, with data parallelism, gradient accumulation and mixed precision."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.parallel import DistributedDataParallel

from ..config import Config, StageConfig
from ..data.batches import Batch
from ..modeling.model import CIIC
from ..runtime.devices import choose_dtype
from ..runtime.packed_weights import pack_linears
from ..runtime.processes import Group
from .fast_dropout import use_fast_dropout
from .objectives import Forward, Objective, StepResult
from .optimizer import build_optimizers


class Part(NamedTuple):
    """The images of one pass, and their share of the global batch's loss."""

    indices: list[int]
    share: float


def divide_batch(
    batch: Sequence[int], sizes: NDArray[np.int64], group: Group, passes: int
) -> list[Part]:
    """This process's parts of a batch. `sizes` gives each image's number of terms in the loss."""
    ours = np.array_split(batch, group.size)[group.rank]
    total = sizes[list(batch)].sum()
    parts = [
        Part(part.tolist(), float(sizes[part].sum() / total))
        for part in np.array_split(ours, passes)
        if len(part)
    ]
    # A process without images must still take part in the exchange of gradients.
    return parts or [Part([batch[0]], 0.0)]


class Stepper:
    def __init__(self, model: CIIC, config: Config, stage: str, group: Group) -> None:
        settings: StageConfig = getattr(config, stage)
        precision = config.precision
        self.model, self.group, self.clip_norm = model, group, settings.clip_norm
        self.dtype = choose_dtype(precision, group.device)
        self.optimizers = build_optimizers(model, settings)
        # float16's gradients underflow without it.
        self.scaler = torch.GradScaler(group.device.type, enabled=precision == "float16")
        use_fast_dropout(model)
        self.linears = pack_linears(model)
        self.parallel = None
        if group.size > 1:
            self.parallel = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self.forward: Forward = self.parallel or model
        if config.compile:
            # Every batch has its own number of tokens.
            self.forward = torch.compile(self.forward, dynamic=True)

    def __call__(
        self, objective: Objective, batches: Iterable[Batch], shares: Sequence[float], rate: float
    ) -> StepResult:
        """Take one batch for each share. The result is this process's part of the global mean."""
        results = []
        for number, (share, batch) in enumerate(zip(shares, batches, strict=False), 1):
            waits = self.parallel is not None and number < len(shares)
            with self.parallel.no_sync() if self.parallel and waits else contextlib.nullcontext():
                with torch.autocast(
                    self.group.device.type, self.dtype, self.dtype != torch.float32
                ):
                    loss, reward = objective(self.model, batch, self.forward)
                # DDP takes the mean of the processes' gradients, and we want their sum.
                torch.autograd.backward(self.scaler.scale(loss * (share * self.group.size)))
            results.append(StepResult(loss.detach() * share, reward and reward * share))
        self._update(rate)
        rewards = [result.reward for result in results if result.reward is not None]
        total = torch.stack([result.loss for result in results]).sum()
        return StepResult(total, sum(rewards) if rewards else None)

    def _update(self, rate: float) -> None:
        if self.clip_norm:
            for optimizer in self.optimizers.values():
                self.scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
        for optimizer in self.optimizers.values():
            for parameters in optimizer.param_groups:
                parameters["lr"] = rate
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        # A fused optimiser changes weights without raising their version.
        for layer in self.linears:
            layer.packed = None

    def state_dict(self) -> dict[str, Any]:
        """All processes must call this together."""
        device = self.group.device
        on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
        return {
            **{name: each.state_dict() for name, each in self.optimizers.items()},
            "scaler": self.scaler.state_dict(),
            "random": self.group.gather({"cpu": torch.get_rng_state(), "cuda": on_gpu}),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(saved[name])
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])
        # A process that the saved run did not have keeps its own seed.
        if self.group.rank < len(saved["random"]):
            random = saved["random"][self.group.rank]
            torch.set_rng_state(random["cpu"])
            if self.group.device.type == "cuda" and random["cuda"] is not None:
                torch.cuda.set_rng_state(random["cuda"], self.group.device)
