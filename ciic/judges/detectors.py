"""Object detectors from Hugging Face: OWL-ViT and OWLv2 for any words, others for their classes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from captioner.generation.batch_sizes import images_that_fit

from ..objects.classes import coco_class, names_of
from ..pretrained.files import ModelFiles, Purpose
from ..pretrained.frozen import FrozenModel, photo_bytes
from ..pretrained.loading import load_part
from ..views.extraction import BATCH_SIZE, batched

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


class Shrunk(NamedTuple):
    """A photo as a detector takes it."""

    size: tuple[int, int]
    inputs: dict[str, Tensor]


class Candidates(NamedTuple):
    # [P, 4], XYXY as parts of the photo's sides.
    boxes: Tensor
    # [C, P], and the row of each class that the detector knows.
    logits: Tensor
    rows: Mapping[str, int]


class OwlDetector:
    def __init__(self, frozen: FrozenModel, remember: Callable[..., Any]) -> None:
        """`remember(keys, compute)` gives stored values, and computes those that it lacks."""
        self.frozen, self.remember = frozen, remember
        self.model = frozen.model
        self.processor, self.queries = load_part(frozen.files, "AutoProcessor"), dict[str, Tensor]()
        side = DEFAULT_SIDE if is_default(frozen) else None
        self.options = {"size": {"height": side, "width": side}} if side else {}

    def shrink(self, photo: Image.Image) -> Shrunk:
        inputs = self.processor.image_processor(photo, return_tensors="pt", **self.options)
        return Shrunk(photo.size, dict(inputs.to(self.frozen.dtype)))

    @functools.cached_property
    def _batch_size(self) -> int:
        if self.frozen.device.type != "cuda":
            return BATCH_SIZE
        inputs = self.shrink(Image.new("RGB", (64, 64))).inputs
        return images_that_fit(self.frozen.device, photo_bytes(inputs, self.frozen.dtype))

    def __call__(self, photos: Sequence[Shrunk], classes: Classes) -> list[Candidates]:
        batches = batched(photos, self._batch_size)
        return [each for batch in batches for each in self._candidates(batch, classes)]

    def _candidates(self, photos: Sequence[Shrunk], classes: Classes) -> list[Candidates]:
        model, device = self.model, self.frozen.device
        queries = self.embed([word for words in classes.values() for word in words]).to(device)
        pixels = torch.cat([photo.inputs["pixel_values"].to(device) for photo in photos])
        with self.frozen.running():
            grids = model.image_embedder(pixels, interpolate_pos_encoding=True)[0]
            cells = grids.flatten(1, 2)
            logits = model.class_predictor(cells, queries[None])[0].float()
            boxes = _corners(model.box_predictor(cells, grids, interpolate_pos_encoding=True))
        if self.frozen.files.kind == "owlv2":
            # It pads a photo to a square.
            sides = torch.tensor([2 * photo.size for photo in photos])[:, None]
            boxes *= sides.amax(dim=2, keepdim=True) / sides
        best, rows = _best_of_each(logits, classes)
        return [Candidates(*each, rows) for each in zip(boxes.clamp(0, 1), best, strict=True)]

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

    def shrink(self, photo: Image.Image) -> Shrunk:
        return Shrunk(photo.size, dict(self.processor(photo, return_tensors="pt")))

    def __call__(self, photos: Sequence[Shrunk], classes: Classes) -> list[Candidates]:
        """One at a time, as padding to a batch would change what is found."""
        columns = {
            name: own
            for name, words in classes.items()
            if (own := [column for word in words for column in self.labels.get(word, ())])
        }
        return [self._candidates(photo, columns) for photo in photos]

    def _candidates(self, photo: Shrunk, columns: Mapping[str, list[int]]) -> Candidates:
        inputs = {name: value.to(self.frozen.device) for name, value in photo.inputs.items()}
        with self.frozen.running():
            found = self.model(**inputs)
        logits = found.logits.float()
        # A further column is "no object", in a softmax.
        if logits.shape[2] > self.model.config.num_labels:
            logits = logits.softmax(dim=2).logit(1e-6)
        chosen = [column for own in columns.values() for column in own]
        best, rows = _best_of_each(logits[:, :, chosen], columns)
        return Candidates(_corners(found.pred_boxes[0]).clamp(0, 1), best[0], rows)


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


def _best_of_each(logits: Tensor, classes: Mapping[str, Sized]) -> tuple[Tensor, dict[str, int]]:
    """From [B, P, W], with each class's words in turn, to [B, C, P] and each class's row."""
    owners = [row for row, words in enumerate(classes.values()) for _ in range(len(words))]
    index = torch.tensor(owners, dtype=torch.long).to(logits.device).expand_as(logits)
    best = logits.new_full((*logits.shape[:2], len(classes)), -torch.inf)
    best = best.scatter_reduce(2, index, logits, "amax").mT.contiguous().cpu()
    return best, {name: row for row, name in enumerate(classes)}


def _corners(boxes: Tensor) -> Tensor:
    centres, sides = boxes.float().cpu().split(2, dim=-1)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1)
