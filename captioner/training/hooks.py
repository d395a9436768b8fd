"""The seam through which `ciic`, or a plug-in, takes part in a stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..checkpoint import Checkpoint
from ..config import Config
from ..data.batches import Batches, Views
from ..data.splits import Splits
from ..data.vocabulary import Vocabulary
from ..generation.stored import StoreCaptioner
from ..registry import HOOKS
from ..runtime.processes import Group
from .progress import Progress
from .reward import Reward


class Source(NamedTuple):
    """The checkpoint that a stage starts from."""

    path: Path
    checkpoint: Checkpoint
    # Whether it is the stage's own last one.
    is_resumed: bool


@dataclass(frozen=True)
class StageTask:
    """What a registered hook is made from. Without a `source`, the stage has new weights."""

    config: Config
    stage: str
    splits: Splits
    source: Source | None
    group: Group

    @property
    def is_resumed(self) -> bool:
        return bool(self.source and self.source.is_resumed)


class StageHook:
    """Its methods are called in this order, in every process. Each does nothing by default."""

    def __init__(self, task: StageTask) -> None:
        self.task = task

    def begin(self, state: Checkpoint) -> Checkpoint:
        """The model that the stage begins with. It is not called when a stage goes on."""
        return state

    def digests(self, vocabulary: Vocabulary) -> dict[str, str]:
        """A hash of each of its own inputs, by name. With other ones, a stage does not go on."""
        return {}

    def prepare(self, state: Checkpoint, views: Views, digests: dict[str, str]) -> None:
        """After all checks: fit whatever goes into the checkpoint's `extras`."""

    def batches(self, batches: Batches) -> Batches:
        """XE's batches."""
        return batches

    def reward(self, reward: Reward) -> Reward:
        """SCST's reward."""
        return reward

    def validated(
        self, member: StoreCaptioner, captions: Mapping[str, str], progress: Progress
    ) -> dict[str, float]:
        """After each validation: further figures for the history and the curves."""
        return {}


def open_hooks(task: StageTask) -> list[StageHook]:
    return list(HOOKS.make_all(task.config.plugins, task).values())
