"""A Hugging Face image-to-text model, as a captioner."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from captioner.errors import InputError
from captioner.runtime.devices import choose_device, has_bfloat16
from captioner.storage.digests import file_digest, value_digest

from ..pretrained.files import ModelFiles
from ..pretrained.loading import load_model, load_part, quiet
from ..runs.hub import IMAGE_TO_TEXT, KIND, hub_files

PROMPT = "Describe this image in one sentence."
# These say nothing without a prompt of their own kind.
_OWN_PROMPTS = {"paligemma": "caption en", "florence2": "<CAPTION>"}


def is_foreign(model: str | Path | None) -> bool:
    """Whether `--model` names such a model, and not one of ours."""
    return bool((files := hub_files(model)) and files.kind != KIND)


class ForeignCaptioner:
    """The model with its processor. It decodes greedily, so a photo always gets one caption."""

    def __init__(self, name: str | Path, device: str = "auto") -> None:
        self.files = files = ModelFiles(Path(name).as_posix(), IMAGE_TO_TEXT)
        self.device = choose_device(device)
        self.dtype = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        if self.device.type == "cuda" and self.dtype == torch.float32:
            self.dtype = torch.float16
        # Quantised weights are placed as they are loaded, and cannot be moved.
        placed = {"device_map": str(self.device)} if files.is_quantised else {}
        model = load_model(files, "AutoModelForImageTextToText", dtype=self.dtype, **placed)
        self.model = model if placed else model.to(self.device)
        self.processor = load_part(files, "AutoProcessor")
        self.takes_text = hasattr(self.processor, "image_processor")
        if self.takes_text:
            self.tokenizer = self.processor.tokenizer
            # Tiles would take 17 times as long.
            if hasattr(self.processor.image_processor, "do_image_splitting"):
                self.processor.image_processor.do_image_splitting = False
        else:
            self.processor = load_part(files, "AutoImageProcessor")
            self.tokenizer = load_part(files, "AutoTokenizer")
        self.tokenizer.padding_side = "left"
        self.takes_text &= files.kind != "vision-encoder-decoder"

    def identity(self) -> str:
        """The hub's commit, or a hash of a folder's files."""
        if self.files.revision:
            return f"{self.files.name}@{self.files.revision}"
        files = sorted(filter(Path.is_file, Path(self.files.name).iterdir()))
        return value_digest(list(map(file_digest, files)))

    def inputs(self, photos: Sequence[Image.Image], prompt: str | None) -> Any:
        if self.takes_text and getattr(self.processor, "chat_template", None):
            text = {"type": "text", "text": prompt or PROMPT}
            chats = [
                [{"role": "user", "content": [{"type": "image", "image": photo}, text]}]
                for photo in photos
            ]
            # As in transformers' pipeline. Rendered first and tokenized after, it can get two BOS.
            found = self.processor.apply_chat_template(
                chats,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs={"padding": True},
            )
        else:
            prompt = prompt or _OWN_PROMPTS.get(self.files.kind)
            texts = {"text": [prompt] * len(photos)} if prompt else {}
            found = self.processor(images=list(photos), return_tensors="pt", **texts)
        return found.to(device=self.device, dtype=self.dtype)

    @torch.no_grad()
    def generate(
        self,
        photos: Sequence[Image.Image],
        prompt: str | None,
        max_tokens: int,
        checks: Sequence[Any],
    ) -> list[tuple[str, float]]:
        """Each photo's caption, and the mean probability of its tokens. `checks` change logits."""
        chosen = _Chosen()
        with quiet():
            try:
                inputs = self.inputs(photos, prompt)
                said = self.model.generate(
                    **inputs,
                    max_new_tokens=max_tokens,
                    do_sample=False,
                    num_beams=1,
                    logits_processor=[chosen, *checks],
                )
            except ValueError as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"{self.files.name}: {cause} Try another --prompt.") from error
        chances = chosen.log_chances(said)
        new = said[:, -chances.shape[1] :].cpu()
        ends = self.model.generation_config.eos_token_id
        is_end = torch.isin(
            new, torch.tensor(self.tokenizer.eos_token_id if ends is None else ends)
        )
        is_said = (is_end.cumsum(dim=1) - is_end.long()) == 0
        means = (chances.masked_fill(~is_said, 0).sum(dim=1) / is_said.sum(dim=1)).exp()
        # BLIP and GIT take a prompt as the caption's own start.
        shown = said if self.files.kind in ("blip", "git") else new
        texts = self.tokenizer.batch_decode(shown, skip_special_tokens=True)
        return [
            (text.strip() if has_ended else _whole_sentences(text.strip()), mean)
            for text, has_ended, mean in zip(texts, is_end.any(dim=1), means.tolist(), strict=True)
        ]


class _Chosen:
    """A logits processor that notes how likely each token was, before any check."""

    def __init__(self) -> None:
        self.steps: list[Tensor] = []
        self.last: Tensor | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self._note(input_ids)
        self.last = scores.float().log_softmax(dim=1)
        return scores

    def log_chances(self, said: Tensor) -> Tensor:
        self._note(said)
        return torch.cat(self.steps, dim=1).cpu()

    def _note(self, said: Tensor) -> None:
        if self.last is not None:
            self.steps.append(self.last.gather(1, said[:, -1:]))


def _whole_sentences(text: str) -> str:
    """Without a last sentence that the limit cut off, if there is one before it."""
    whole = re.match(r"(?s).*[^\W\d][.!?][\"')*]*(?=\s|$)", text)
    return whole[0] if whole else text
