"""One optimiser step, with data parallelism, gradient accumulation and mixed precision."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..config import Config, StageConfig
from ..data.batches import Batch
from ..modeling.model import CIIC
from ..runtime.devices import choose_dtype, using_tf32
from ..runtime.processes import Group
from .compiling import compile_layers, room_for_shapes
from .fast_dropout import use_fast_dropout
from .objectives import Forward, Objective, StepResult
from .optimizer import build_optimizers
from .recordable import plugin_obstacle


class Share(NamedTuple):
    """The images of one pass, and their weight in the global batch's loss."""

    indices: list[int]
    weight: float


def divide_batch(
    batch: Sequence[int], sizes: NDArray[np.int64], group: Group, passes: int
) -> list[Share]:
    """This process's passes of a batch. `sizes` gives each image's number of terms in the loss."""
    ours = np.array_split(batch, group.size)[group.rank]
    total = sizes[list(batch)].sum()
    parts = [
        Share(part.tolist(), float(sizes[part].sum() / total))
        for part in np.array_split(ours, passes)
        if len(part)
    ]
    # A process without images must still take part in the exchange of gradients.
    return parts or [Share([batch[0]], 0.0)]


class Stepper:
    """Takes each step as torch does, one operation after another."""

    def __init__(self, model: CIIC, config: Config, stage: str, group: Group) -> None:
        settings: StageConfig = getattr(config, stage)
        precision = config.precision
        self.model, self.group, self.settings = model, group, settings
        self.dtype = choose_dtype(precision, group.device)
        self.parameters = list(model.parameters())
        self.optimizers = build_optimizers(model, settings)
        # float16's gradients underflow without it.
        self.scaler = torch.GradScaler(group.device.type, enabled=precision == "float16")
        use_fast_dropout(model)
        self.tf32, self.compiles = config.tf32, config.compile
        # Whether it wants its batches padded to a few shapes.
        self.pads = config.compile and not plugin_obstacle(model, settings)
        if config.compile:
            compile_layers(model, fixed_shapes=self.pads)
        # Lines for the stage's log, which the trainer takes away.
        self.news: list[str] = []
        self.parallel = None
        if group.size > 1:
            self.parallel = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self.forward: Forward = self.parallel or model

    def __call__(
        self, objective: Objective, batches: Iterable[Batch], shares: Sequence[float], rate: float
    ) -> StepResult:
        """Take one batch for each share. The result is this process's part of the global mean."""
        with self._in_step():
            results = self._passes(objective, batches, shares)
            divisors = [each.divisor for each in results if each.divisor is not None]
            divisor = sum(self.group.gather(sum(divisors))) if divisors else 1
            self._update(rate, divisor)
        scalars: dict[str, Tensor] = {}
        for name, value in (pair for each in results for pair in each.scalars.items()):
            scalars[name] = scalars.get(name, 0) + value
        return StepResult(torch.stack([each.loss for each in results]).sum() / divisor, scalars)

    def close(self) -> None:
        """Called when the stage ends, however it does."""

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        with (
            using_tf32(self.tf32),
            room_for_shapes() if self.compiles else contextlib.nullcontext(),
        ):
            yield

    def _passes(
        self, objective: Objective, batches: Iterable[Batch], shares: Sequence[float]
    ) -> list[StepResult]:
        results = []
        for number, (share, batch) in enumerate(zip(shares, batches, strict=False), 1):
            waits = self.parallel is not None and number < len(shares)
            with self.parallel.no_sync() if self.parallel and waits else contextlib.nullcontext():
                with torch.autocast(
                    self.group.device.type, self.dtype, self.dtype != torch.float32
                ):
                    loss, scalars, divisor = objective(self.model, batch, self.forward)
                # DDP takes the mean of the processes' gradients, and we want their sum.
                torch.autograd.backward(self.scaler.scale(loss * (share * self.group.size)))
            scalars = {name: value * share for name, value in scalars.items()}
            results.append(StepResult(loss.detach() * share, scalars, divisor and divisor * share))
        return results

    def _update(self, rate: float | Tensor, divisor: float = 1) -> None:
        for optimizer in self.optimizers.values():
            self.scaler.unscale_(optimizer)
        if divisor != 1:
            torch._foreach_div_([p.grad for p in self.parameters if p.grad is not None], divisor)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        if self.settings.clip_value:
            torch.nn.utils.clip_grad_value_(self.parameters, self.settings.clip_value)
        for optimizer in self.optimizers.values():
            for parameters in optimizer.param_groups:
                parameters["lr"] = rate
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        self._mark_weights_changed()

    def _mark_weights_changed(self) -> None:
        """Search renews its copies of the weights by their versions, which fused Adam leaves."""
        torch.autograd.graph.increment_version(self.parameters)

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
