"""Object detectors from Hugging Face: OWL-ViT and OWLv2 for any words, others for their classes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..objects.classes import coco_class, names_of
from ..pretrained.files import ModelFiles, Purpose
from ..pretrained.frozen import FrozenModel
from ..pretrained.loading import load_part
from ..views.extraction import batched

DEFAULT = "google/owlvit-base-patch32"
_DEFAULT_REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
# The start of its weights' hash, by which a copy in a folder is known too.
_DEFAULT_WEIGHTS = "c2a4f6c0"
# In place of its own 768. On val it tells invented objects as well, in less than half the time.
DEFAULT_SIDE = 512
_OWLS = ("owlvit", "owlv2")
_PROMPTS = ("{}", "a {}", "a photo of a {}")

# Each class's words, by its name.
Classes = Mapping[str, Sequence[str]]


class Candidates(NamedTuple):
    # [P, 4], XYXY as parts of the photo's sides.
    boxes: Tensor
    # [P] for each class that the detector knows.
    logits: dict[str, Tensor]


class OwlDetector:
    def __init__(self, frozen: FrozenModel, remember: Callable[..., Any]) -> None:
        """`remember(keys, compute)` gives stored values, and computes those that it lacks."""
        self.frozen, self.remember = frozen, remember
        self.model = frozen.model
        self.processor, self.queries = load_part(frozen.files, "AutoProcessor"), dict[str, Tensor]()
        side = DEFAULT_SIDE if is_default(frozen) else None
        self.options = {"size": {"height": side, "width": side}} if side else {}

    def __call__(
        self, photos: Sequence[Image.Image], classes: Sequence[Classes]
    ) -> list[Candidates]:
        """With the classes to look for in each photo."""
        inputs = self.processor.image_processor(list(photos), return_tensors="pt", **self.options)
        with self.frozen.running():
            pixels = inputs["pixel_values"].to(self.frozen.device)
            grids = self.model.image_embedder(pixels, interpolate_pos_encoding=True)[0]
        return list(map(self._candidates, photos, grids.split(1), classes))

    def _candidates(self, photo: Image.Image, grid: Tensor, classes: Classes) -> Candidates:
        words = list(dict.fromkeys(word for each in classes.values() for word in each))
        model, device = self.model, self.frozen.device
        with self.frozen.running():
            cells, queries = grid.flatten(1, 2), self.embed(words)
            logits = model.class_predictor(cells, queries[None].to(device))[0][0].float().cpu()
            boxes = _corners(model.box_predictor(cells, grid, interpolate_pos_encoding=True)[0])
        if self.frozen.files.kind == "owlv2":
            # It pads a photo to a square.
            boxes *= max(photo.size) / torch.tensor(2 * photo.size)
        column = {word: k for k, word in enumerate(words)}
        best = {
            name: logits[:, [column[w] for w in each]].amax(dim=1) for name, each in classes.items()
        }
        return Candidates(boxes.clamp(0, 1), best)

    def embed(self, words: Sequence[str]) -> Tensor:
        if new := [word for word in dict.fromkeys(words) if word not in self.queries]:
            found = self.remember([f"text {word}" for word in new], self._encode_words)
            self.queries.update(zip(new, map(torch.tensor, found), strict=True))
        return torch.stack([self.queries[word] for word in words])

    def _encode_words(self, keys: Sequence[str]) -> list[list[float]]:
        """Each word's mean over several prompts."""
        words, total = [key.removeprefix("text ") for key in keys], torch.zeros(())
        for prompt in _PROMPTS:
            parts = []
            for batch in batched(map(prompt.format, words), 64):
                text = self.processor.tokenizer(
                    batch, padding=True, truncation=True, return_tensors="pt"
                )
                with self.frozen.running():
                    found = self.model.base_model.get_text_features(**text.to(self.frozen.device))
                parts.append(F.normalize(found.pooler_output.float()).cpu())
            total = total + torch.cat(parts)
        rounded: list[list[float]] = F.normalize(total).double().round(decimals=5).tolist()
        return rounded


class FixedDetector:
    """DETR and its kin, which know only the classes that they were trained on."""

    def __init__(self, frozen: FrozenModel) -> None:
        self.frozen, self.model = frozen, frozen.model
        self.processor = load_part(frozen.files, "AutoImageProcessor")
        self.labels: dict[str, list[int]] = defaultdict(list)
        for column, label in self.model.config.id2label.items():
            for name in {*names_of(label), coco_class(label)} - {None}:
                self.labels[str(name)].append(column)

    def __call__(
        self, photos: Sequence[Image.Image], classes: Sequence[Classes]
    ) -> list[Candidates]:
        """One at a time, as padding to a batch would change what is found."""
        return list(map(self._candidates, photos, classes))

    def _candidates(self, photo: Image.Image, classes: Classes) -> Candidates:
        with self.frozen.running():
            found = self.model(**self.processor(photo, return_tensors="pt").to(self.frozen.device))
        logits = found.logits[0].float().cpu()
        # A further column is "no object", in a softmax.
        if logits.shape[1] > self.model.config.num_labels:
            logits = logits.softmax(dim=1).logit(1e-6)
        columns = {
            name: [column for word in words for column in self.labels.get(word, ())]
            for name, words in classes.items()
        }
        best = {name: logits[:, each].amax(dim=1) for name, each in columns.items() if each}
        return Candidates(_corners(found.pred_boxes[0]).clamp(0, 1), best)


def find_detector(name: str | None, device: str) -> FrozenModel:
    purpose = Purpose("a detector", f"{DEFAULT} or facebook/detr-resnet-50")
    files = ModelFiles(
        name or DEFAULT, purpose, _DEFAULT_REVISION if name in (None, DEFAULT) else None
    )
    if files.kind in _OWLS:
        return FrozenModel(files, "AutoModelForZeroShotObjectDetection", device)
    from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

    if files.kind not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
        raise files.refusal(
            f"a {files.kind} model is no OWL-ViT or OWLv2, and has no fixed classes"
        )
    return FrozenModel(files, "AutoModelForObjectDetection", device)


def is_default(frozen: FrozenModel) -> bool:
    return bool(frozen.weights.startswith(_DEFAULT_WEIGHTS))


def open_detector(frozen: FrozenModel, remember: Callable[..., Any]) -> OwlDetector | FixedDetector:
    return OwlDetector(frozen, remember) if frozen.files.kind in _OWLS else FixedDetector(frozen)


def _corners(boxes: Tensor) -> Tensor:
    centres, sides = boxes.float().cpu().split(2, dim=1)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=1)
