"""Whole steps as CUDA graphs. At ten images a step, a GPU otherwise waits for Python.

XE has one graph: forward, loss, backward, clipping and the optimiser. SCST has another before it
for the search, and the reward runs between the two.
"""

import functools
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..config import Config
from ..data.batches import Batch
from ..generation.frozen import encoded
from ..generation.search import hypotheses_of, search_to_the_limit
from ..modeling.inputs import ImageBatch
from ..modeling.model import CIIC
from ..runtime.graphs import Graphs, WaitsForDevice
from ..runtime.processes import Group
from .compiling import uncompiled
from .objectives import Objective, SelfCritical, StepResult, policy_loss
from .recordable import NOT_REPLAYED
from .step import Stepper


class ReplayedStepper(Stepper):
    """For one objective, in one process, with one pass a step."""

    def __init__(self, model: CIIC, config: Config, stage: str, group: Group) -> None:
        super().__init__(model, config, stage, group)
        self.graphs, self.replays, self.pads = Graphs(model.device), True, True
        self.steps = 0
        # A number would be recorded as a constant.
        self.rate = torch.zeros([], device=group.device)

    def __call__(
        self, objective: Objective, batches: Iterable[Batch], shares: Sequence[float], rate: float
    ) -> StepResult:
        if not self.replays:
            return super().__call__(objective, batches, shares, rate)
        batch = next(iter(batches))
        try:
            return self._step(objective, batch, rate)
        except WaitsForDevice as place:
            self.news.append(NOT_REPLAYED.format(f"{place} waits for the device"))
        self.replays, self.pads = False, self.compiles
        self.model.zero_grad()
        self.graphs.release()
        return super().__call__(objective, [batch], shares, rate)

    def close(self) -> None:
        if self.replays and self.steps:
            self.news.append(
                f"{self.graphs.replays['learn']} of {self.steps} steps were replayed as CUDA "
                f"graphs, of which there were {len(self.graphs)}"
            )
        self.graphs.release()

    def _step(self, objective: Objective, batch: Batch, rate: float) -> StepResult:
        self.steps += 1
        self.rate.fill_(rate)
        scalars = {}
        try:
            with self._in_step():
                if isinstance(objective, SelfCritical):
                    batch, scalars["reward"] = self._with_candidates(objective, batch)
                # The images' places would make every batch a new shape.
                inputs = replace(batch, indices=[])
                loss = self.graphs.run("learn", functools.partial(self._learn, objective), inputs)
        finally:
            # So that a checkpoint holds what an ordinary step's would.
            self._set_options(lr=rate, capturable=False)
        # A replay changes no version, and validation would search with an old copy of the weights.
        self._mark_weights_changed()
        return StepResult(loss, scalars)

    def _with_candidates(self, objective: SelfCritical, batch: Batch) -> tuple[Batch, Tensor]:
        """And their mean reward."""
        found = self.graphs.run("search", functools.partial(self._search, objective), batch.images)
        searches = [hypotheses_of(*each) for each in found]
        captions, reward, divisor = objective.rewarded(self.model, batch, *searches)
        if divisor:
            assert captions.weights is not None
            captions = replace(captions, weights=captions.weights / divisor)
        return replace(batch, captions=captions), torch.tensor(reward)

    def _search(self, objective: SelfCritical, images: ImageBatch) -> list[list[Tensor]]:
        """The candidates, and then any greedy captions."""
        # So that renewing the search's copy of the weights is recorded, and every replay does it.
        self._mark_weights_changed()
        count, words = objective.config.candidates, objective.max_words
        with self._autocast():
            images = encoded(self.model.eval(), images)
            with uncompiled():
                found = [
                    search_to_the_limit(self.model, images, count, words, objective.temperature)
                ]
                if objective.config.baseline == "greedy":
                    found.append(search_to_the_limit(self.model, images, 1, words, None))
        return found

    def _learn(self, objective: Objective, batch: Batch) -> Tensor:
        assert batch.captions
        with self._autocast():
            if isinstance(objective, SelfCritical):
                # The mode is recorded too, and the trainer sets it back at each epoch.
                logits = self.model.eval()(batch.images, batch.captions.inputs)
                loss = policy_loss(logits, batch.captions, objective.temperature)
            else:
                loss = objective(self.model, batch, self.model).loss
        torch.autograd.backward(loss)
        self._set_options(capturable=True)
        with warnings.catch_warnings():
            # Adam warns of each step that could be recorded and is not.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            self._update(self.rate)
        return loss.detach()

    def _autocast(self) -> AbstractContextManager[Any]:
        """Without its cache of weights, which must not be shared with a graph."""
        is_reduced = self.dtype != torch.float32
        return torch.autocast(self.group.device.type, self.dtype, is_reduced, cache_enabled=False)

    def _set_options(self, **options: float | bool) -> None:
        for optimizer in self.optimizers.values():
            for parameters in optimizer.param_groups:
                parameters.update(options)
