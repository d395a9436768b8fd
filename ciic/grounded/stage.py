"""Our additions in training: `grounded`'s classifier, batches and reward, and consensus's data."""

import logging

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.batches import Batches, Views
from captioner.data.splits import every
from captioner.data.vocabulary import Vocabulary
from captioner.errors import InputError
from captioner.storage.digests import value_digest
from captioner.storage.stage_records import StageRecord
from captioner.training.hooks import StageHook, StageTask
from captioner.training.reward import Reward

from .additions import additions
from .batches import GroundedBatches
from .classifier_training import Earlier, fit_classifier
from .neighbour_index import NeighbourIndex
from .objects import TrainingObjects
from .reward import GroundedReward

logger = logging.getLogger(__name__)


def check_grounding(config: Config) -> None:
    """Refuse the parts of `grounded` that cannot work with these data."""
    xe = config.xe
    if config.grounded and config.data.instances is None and (xe.swap or xe.closeup or xe.backdoor):
        raise InputError("xe.swap, xe.closeup and xe.backdoor need boxes. Set data.instances.")
    if config.grounded and config.model.whole and (xe.swap or xe.closeup):
        raise InputError(
            "xe.swap and xe.closeup edit regions, and the whole photo's region would still show "
            "what they removed. Extract the features with primary.whole=false."
        )


def open_grounding(task: StageTask) -> "GroundingHook | None":
    check_grounding(task.config)
    return GroundingHook(task) if task.config.grounded else None


class GroundingHook(StageHook):
    # None until `digests` has read them, and if no training caption names one.
    objects: TrainingObjects | None = None

    def digests(self, vocabulary: Vocabulary) -> dict[str, str]:
        data, splits = self.task.config.data, self.task.splits
        objects = TrainingObjects(
            data.instances, splits["train"], vocabulary, data.object_words, every(splits)
        )
        if not objects.present.any():
            logger.warning(
                "No training caption names an object of %s, so there is no object penalty. List "
                "your own objects in a file, and set data.object_words.",
                data.object_words or "COCO's 80 classes",
            )
            return {}
        self.objects, words = objects, sorted(objects.rules.words.items())
        return {"boxes": objects.digest(), "classes": value_digest([*objects.classes, words])}

    def prepare(self, state: Checkpoint, views: Views, digests: dict[str, str]) -> None:
        task, own, objects = self.task, additions(state), self.objects
        if objects is None or task.is_resumed:
            return
        if own.classifier and self._source_had_these_objects(digests):
            return
        earlier = None
        if task.config.xe.adapt and own.classifier:
            earlier = Earlier(own.classifier, own.classifier_names)
        own.classifier = task.group.from_leader(
            lambda: fit_classifier(task.splits["train"], views, objects, task.config.seed, earlier)
        )
        own.classifier_names = list(objects.classes)

    def batches(self, batches: Batches) -> Batches:
        config, train = self.task.config, self.task.splits["train"]
        if not (self.objects and (config.xe.backdoor or config.xe.swap or config.xe.closeup)):
            return batches
        assert batches.targets
        return GroundedBatches(train, batches.views, batches.targets, self.objects, config)

    def reward(self, reward: Reward) -> Reward:
        scst = self.task.config.scst
        if self.objects and (scst.absent_penalty or scst.present_bonus):
            return GroundedReward(reward, self.objects, scst)
        return reward

    def _source_had_these_objects(self, digests: dict[str, str]) -> bool:
        source = self.task.source
        before = StageRecord(source.path.parent).read() if source else {}
        return all(before.get(name) == digests[name] for name in ("features", "boxes", "classes"))


class NeighboursHook(StageHook):
    """Keeps what consensus needs of the training split."""

    def prepare(self, state: Checkpoint, views: Views, digests: dict[str, str]) -> None:
        task, own, kind = self.task, additions(state), self.task.config.decode.consensus
        if kind == "none":
            own.neighbour_index = None
        elif not (task.is_resumed and own.neighbour_index):
            train, store = task.splits["train"], views.stores["primary"]
            learns = kind == "learned" or task.config.grounded
            own.neighbour_index = task.group.from_leader(
                lambda: NeighbourIndex.gather(train, store, state.vocabulary, learns=learns)
            )
