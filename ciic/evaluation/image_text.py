"""A score of how well a caption fits its photo, without references (Hessel et al., 2021)."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from captioner.data.images import Listed, Photo
from captioner.errors import InputError, listing
from captioner.metrics.tally import Tally, ratio

from ..pretrained.files import ModelFiles, Purpose
from ..pretrained.frozen import FrozenModel
from ..pretrained.loading import load_part
from ..views.extraction import BATCH_SIZE, batched
from ..views.photos import load_photo, photos_for, read_ahead

logger = logging.getLogger(__name__)

DEFAULT = "google/siglip-base-patch16-224"
# CLIPScore's own prompt and scale.
_PROMPT, _SCALE = "A photo depicts ", 2.5


class ImageText:
    """Each photo is encoded once, however many systems are scored."""

    def __init__(
        self, name: str | None, folder: Path, images: Sequence[Listed], device: str = "auto"
    ) -> None:
        self.folder, self.images = folder, {image.id: image for image in images}
        files = ModelFiles(name or DEFAULT, Purpose("an image-text model", DEFAULT))
        if files.kind not in ("clip", "siglip"):
            raise files.refusal(f"a {files.kind} model is neither CLIP nor SigLIP")
        self.is_clip, self.frozen = files.kind == "clip", FrozenModel(files, "AutoModel", device)
        self.model, self.processor = self.frozen.model, load_part(files, "AutoProcessor")
        self.encoded: dict[str, Tensor] = {}

    def __call__(self, results: Mapping[str, str]) -> tuple[list[Tally], dict[str, str]]:
        self.encode_photos(list(results))
        photos = torch.stack([self.encoded[image_id] for image_id in results])
        values = self.values(photos, list(results.values()))
        name = "CLIPScore" if self.is_clip else "ImageText"
        return [ratio(name, values.numpy())], {"imagetext": self.frozen.identity}

    def values(self, photos: Tensor, captions: Sequence[str]) -> Tensor:
        """For the embeddings [N, D] of photos, and a caption each."""
        texts = self._encode_texts(list(dict.fromkeys(captions)))
        cosines = F.cosine_similarity(photos, torch.stack([texts[each] for each in captions]))
        # SigLIP's cosines lie around zero, so cutting them there would lose half of the scale.
        return _SCALE * cosines.clamp_min(0) if self.is_clip else cosines

    def encode_photos(self, ids: Sequence[str]) -> None:
        wanted = [self.images.get(i, Photo(i)) for i in ids if i not in self.encoded]
        paths = photos_for(wanted, self.folder)
        if lacking := [e.file or e.id for e, path in zip(wanted, paths, strict=True) if not path]:
            raise InputError(f"{self.folder}: has no photo for {listing(lacking)}. Check --images.")

        def load(path: Path) -> Any:
            photo = Image.fromarray(load_photo(path))
            return self.processor.image_processor(photo, return_tensors="pt")["pixel_values"]

        loaded = zip(wanted, read_ahead(filter(None, paths), load), strict=True)
        for batch in batched(
            tqdm(loaded, "photos", len(wanted), unit="photo", delay=5), BATCH_SIZE
        ):
            for error in (pixels for _, pixels in batch if isinstance(pixels, InputError)):
                raise error
            inputs = torch.cat([pixels for _, pixels in batch]).to(self.frozen.device)  # type: ignore[misc]
            with self.frozen.running():
                found = self.model.get_image_features(pixel_values=inputs).pooler_output
            self.encoded.update(zip((e.id for e, _ in batch), found.float().cpu(), strict=True))

    def _encode_texts(self, captions: list[str]) -> dict[str, Tensor]:
        tokenizer, most = (
            self.processor.tokenizer,
            self.model.config.text_config.max_position_embeddings,
        )
        encoded, cut = dict[str, Tensor](), 0
        for batch in batched(tqdm(captions, "captions", unit="caption", delay=5), 16):
            # SigLIP was trained on lower case, and SigLIP 2's tokenizer does not see to that.
            texts = [_PROMPT + caption if self.is_clip else caption.lower() for caption in batch]
            cut += sum(len(ids) > most for ids in tokenizer(texts, verbose=False)["input_ids"])
            # SigLIP was trained on padded text, and reads its last position.
            padding = "longest" if self.is_clip else "max_length"
            ids = tokenizer(
                texts, padding=padding, truncation=True, max_length=most, return_tensors="pt"
            )
            with self.frozen.running():
                found = self.model.get_text_features(
                    input_ids=ids["input_ids"].to(self.frozen.device)
                )
            encoded.update(zip(batch, found.pooler_output.float().cpu(), strict=True))
        if cut:
            logger.warning(
                "The image-text model read only the first %d tokens of %d captions.", most, cut
            )
        return encoded
