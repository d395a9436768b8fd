"""What we add to a stage's log and curves: leaks, the dictionaries' effects, and a few photos."""

import logging
from collections.abc import Mapping

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Views
from captioner.generation.stored import StoreCaptioner
from captioner.training.hooks import StageHook
from captioner.training.progress import Progress

from ..formats.overlap import count_overlap, describe_overlap
from .effects import describe_effects, effects_on
from .pictures import pictures, shown_images

logger = logging.getLogger(__name__)


class WatchingHook(StageHook):
    def prepare(self, state: Checkpoint, views: Views, digests: dict[str, str]) -> None:
        for store in views.stores.values():
            overlap = count_overlap(store.provenance.trained_on, self.task.splits)
            if leak := describe_overlap(overlap, store.path):
                logger.warning("%s", leak)

    def validated(
        self, member: StoreCaptioner, captions: Mapping[str, str], progress: Progress
    ) -> dict[str, float]:
        found = self.task.group.from_leader(lambda: effects_on(member, self.task.splits["val"]))
        for line in describe_effects(found):
            progress.log(line)
        self._show(captions, progress)
        return found

    def _show(self, captions: Mapping[str, str], progress: Progress) -> None:
        """The same few photos at every validation."""
        if not (curves := progress.curves):
            return
        images = shown_images(self.task.splits["val"])
        said = [captions[image.id] for image in images]
        lines = (
            " ".join(f"{i.file or i.id}: {c}".split()) for i, c in zip(images, said, strict=True)
        )
        with progress.writing():
            # Indented, so that TensorBoard's Markdown leaves it as text.
            curves.add_text("val/captions", "".join(f"    {x}\n" for x in lines), progress.step)
            for number, picture in pictures(self.task.config.data, images, said):
                curves.add_image(f"val photos/{number}", picture, progress.step, dataformats="HWC")
