"""A stage's progress bar, its log, and what it shows in TensorBoard."""

import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..runtime.processes import Group
from .objectives import StepResult

logger = logging.getLogger(__name__)

# Reading a loss waits for the GPU, so losses are read and checked only this often.
LOG_STEPS = 20


class Progress:
    """Every process calls this. Only the first shows the bar and writes files."""

    def __init__(self, folder: Path, step: int, total_steps: int, group: Group) -> None:
        self.folder, self.step, self.group, self.rate = folder, step, group, 0.0
        self.unread: list[StepResult] = []
        self.bar = tqdm(
            desc=folder.name.upper(),
            initial=step,
            total=total_steps,
            unit="step",
            disable=not group.leads,
        )
        self.curves = None
        if group.leads:
            # Points logged after the checkpoint that we resume from are dropped.
            self.curves = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def log(self, line: str) -> None:
        # A full disk is reported by the next checkpoint.
        with contextlib.suppress(OSError):
            if self.group.leads:
                with (self.folder / "log.txt").open("a", encoding="utf-8") as file:
                    print(
                        f"{time.strftime('%Y-%m-%d %H:%M:%S')} step {self.step}: {line}", file=file
                    )

    def add_step(self, result: StepResult, rate: float) -> None:
        self.step, self.rate = self.step + 1, rate
        self.unread.append(result)
        self.bar.update()
        if self.step % LOG_STEPS == 0:
            self.read_losses()

    def read_losses(self) -> None:
        """Raises FloatingPointError if one is not finite."""
        if not self.unread:
            return
        steps = defaultdict(list)
        for result in self.unread:
            for name, value in (*result.scalars.items(), ("loss", result.loss)):
                steps[name].append(value)
        self.unread, values = [], {"loss": 0.0}
        ours = {name: float(sum(each)) / len(each) for name, each in steps.items()}
        for name, mean in (pair for part in self.group.gather(ours) for pair in part.items()):
            values[name] = values.get(name, 0) + mean
        if not math.isfinite(values["loss"]):
            raise FloatingPointError("The loss is not finite.")
        self.bar.set_postfix(values, refresh=False)
        self.plot("train", values := {**values, "lr": self.rate})
        self.log(", ".join(f"{name} {value:.4g}" for name, value in values.items()))

    def plot(self, section: str, values: Mapping[str, float]) -> None:
        with self.writing():
            for name, value in values.items():
                if self.curves:
                    self.curves.add_scalar(f"{section}/{name}", value, self.step)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # There may be room again by the next checkpoint, so training goes on.
            logger.warning("%s: the curves end here (%s).", self.folder, error.strerror)
            self.curves = None

    def close(self) -> None:
        self.bar.close()
        # On a full disk, the checkpoint's error is the one to show.
        with contextlib.suppress(OSError):
            if self.curves:
                self.curves.close()
