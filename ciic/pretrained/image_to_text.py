"""A Hugging Face image-to-text model with its processor."""

import functools
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from captioner.errors import InputError
from captioner.generation.batch_sizes import images_that_fit
from captioner.runtime.devices import choose_device, has_bfloat16

from .answers import Answer, reasoning_tokens
from .files import IMAGE_TO_TEXT, ModelFiles
from .frozen import photo_bytes
from .loading import load_model, load_part, quiet

AUTO_CLASS = "AutoModelForImageTextToText"
# These say nothing without a prompt of their own kind.
_OWN_PROMPTS = {"paligemma": "caption en", "florence2": "<CAPTION>"}
# Tiles can take 17 times as long. These switch them off, where a processor has them.
_NO_TILES = ("do_image_splitting", "crop_to_patches")


class ImageToText:
    """It decodes greedily, so a photo always gets one answer."""

    def __init__(self, name: str | Path | ModelFiles, device: str = "auto") -> None:
        given = isinstance(name, ModelFiles) and name
        self.files = files = given or ModelFiles(Path(str(name)).as_posix(), IMAGE_TO_TEXT)
        self.device = choose_device(device)
        self.dtype = dtype_for(files.description, self.device)
        self.processor = load_part(files, "AutoProcessor")
        if photos := getattr(self.processor, "image_processor", None):
            self.tokenizer = self.processor.tokenizer
        else:
            self.processor = load_part(files, "AutoImageProcessor")
            self.tokenizer = load_part(files, "AutoTokenizer")
        self.tokenizer.padding_side = "left"
        self.takes_text = bool(photos) and files.kind != "vision-encoder-decoder"
        self.template = self.takes_text and _without_thinking(self.processor)
        self.no_tiles = {name: False for name in _NO_TILES if hasattr(photos, name)}
        if hasattr(photos, "max_image_size") and "do_image_splitting" in self.no_tiles:
            # SmolVLM would first scale a photo up for its tiles, in seven times the time.
            self.no_tiles["do_resize"] = False
        self._is_uniform = True
        # Asking a GPU for its free memory takes long.
        self._fitting: dict[int, int] = {}

    @functools.cached_property
    def network(self) -> Any:
        # Quantised weights are placed as they are loaded, and cannot be moved.
        placed = {"device_map": str(self.device)} if self.files.is_quantised else {}
        network = load_model(self.files, AUTO_CLASS, dtype=self.dtype, **placed)
        if hasattr(config := network.config, "image_grid_pinpoints"):
            # LLaVA-NeXT has no switch, and gets one tile that holds the whole photo.
            grid = [[config.vision_config.image_size] * 2]
            config.image_grid_pinpoints = self.processor.image_processor.image_grid_pinpoints = grid
        return network if placed else network.to(self.device)

    def that_fit(self, tokens: int, inputs: Mapping[str, Tensor] | None = None) -> int:
        """How many rows of so many tokens a GPU takes at once, each with a photo like that of
        `inputs`."""
        text = self.network.config.get_text_config(decoder=True)
        heads = text.num_attention_heads
        width = text.hidden_size * (getattr(text, "num_key_value_heads", None) or heads) // heads
        # Keys and values, twice as they grow by a copy, and one layer's activations.
        of_a_token = 4 * text.num_hidden_layers * width + 16 * text.hidden_size
        # Some copies of the logits are in float32.
        size = (tokens * of_a_token + 8 * text.vocab_size) * self.dtype.itemsize
        size += photo_bytes(inputs or {}, self.dtype)
        if size not in self._fitting:
            self._fitting[size] = images_that_fit(self.device, size)
        return self._fitting[size]

    def inputs(self, photos: Sequence[Image.Image], prompt: str | None) -> Any:
        """Threads process a photo each, for as long as all have come out in one shape."""
        if len(photos) > 1 and self._is_uniform:
            for photo in photos:
                # Two threads must not read one file.
                photo.load()
            with ThreadPoolExecutor() as pool:
                each = list(pool.map(lambda photo: self.processed([photo], prompt), photos))
            if len(set(map(shapes_of, each))) == 1:
                return joined(each, self.device)
            self._is_uniform = False
        return self.processed(photos, prompt).to(self.device)

    def processed(self, photos: Sequence[Image.Image], prompt: str | None) -> Any:
        """The inputs, still on the CPU. Threads may share this for single photos."""
        if self.template:
            text = {"type": "text", "text": prompt}
            chats = [
                [{"role": "user", "content": [{"type": "image", "image": photo}, text]}]
                for photo in photos
            ]
            # As in transformers' pipeline. Rendered first and tokenized after, it can get two BOS.
            found = self.processor.apply_chat_template(
                chats,
                self.template,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                # To switch padding on changes the tokenizer, under any other thread.
                processor_kwargs={"padding": len(photos) > 1, **self.no_tiles},
            )
        else:
            prompt = prompt or _OWN_PROMPTS.get(self.files.kind)
            texts = {"text": [prompt] * len(photos)} if prompt else {}
            found = self.processor(images=list(photos), return_tensors="pt", **texts)
            if prompt and self.files.kind == "git":
                # Its tokenizer ends the prompt, which is to go on.
                found.pop("token_type_ids", None)
                found.update({k: found[k][:, :-1] for k in ("input_ids", "attention_mask")})
        return found.to(self.dtype)

    @torch.no_grad()
    def generate(
        self,
        photos: Sequence[Image.Image],
        prompt: str | None,
        max_tokens: int,
        checks: Sequence[Any] = (),
    ) -> list[Answer]:
        """`checks` change the logits."""
        chosen, network = _Chosen(), self.network
        with quiet():
            try:
                said = network.generate(
                    **self.inputs(photos, prompt),
                    max_new_tokens=max_tokens,
                    do_sample=False,
                    num_beams=1,
                    logits_processor=[chosen, *checks],
                )
            except ValueError as error:
                cause = str(error).strip().partition("\n")[0]
                raise InputError(f"{self.files.name}: {cause} Try another --prompt.") from error
        rows = zip(said.tolist(), chosen.log_chances(said), strict=True)
        return [self._answer(ids[: chosen.start], ids[chosen.start :], logs) for ids, logs in rows]

    def _answer(self, prompt: list[int], new: list[int], log_chances: Tensor) -> Answer:
        eos = self.network.generation_config.eos_token_id
        ends = torch.tensor(self.tokenizer.eos_token_id if eos is None else eos).view(-1).tolist()
        # BLIP ends on this one, whatever its config says.
        ends.append(self.tokenizer.sep_token_id)
        end = next((place + 1 for place, token in enumerate(new) if token in ends), None)
        first = reasoning_tokens([self.tokenizer.decode([token]) for token in new[:end]])
        logs = log_chances[: len(new)][first:end]
        # BLIP and GIT take a prompt as the caption's own start.
        shown = prompt * (self.files.kind in ("blip", "git")) + new[first:end]
        text = self.tokenizer.decode(shown, skip_special_tokens=True)
        return Answer(text, end is not None, float(logs.mean().exp()) if len(logs) else None)


def shapes_of(inputs: Mapping[str, Tensor]) -> tuple[torch.Size, ...]:
    return tuple(value.shape for value in inputs.values())


def joined(singles: Sequence[Mapping[str, Tensor]], device: torch.device) -> dict[str, Tensor]:
    """One batch, from single photos' inputs of the same shapes."""
    return {name: torch.cat([each[name].to(device) for each in singles]) for name in singles[0]}


def dtype_for(description: dict[str, Any], device: torch.device) -> torch.dtype:
    if has_bfloat16(device):
        return torch.bfloat16
    # From Gemma 2 on, and in GLM-4, the activations are too large for float16.
    kind = str((description.get("text_config") or description).get("model_type"))
    overflows = re.match(r"gemma\d|glm4", kind)
    return torch.float16 if device.type == "cuda" and not overflows else torch.float32


def _without_thinking(processor: Any) -> str | None:
    """Its chat template, such that the answer comes first."""
    template = getattr(processor, "chat_template", None)
    if not (template := template.get("default") if isinstance(template, dict) else template):
        return None
    template = "{% set enable_thinking = false %}{{ '' }}" + template
    chat = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
    start = processor.apply_chat_template(chat, template, add_generation_prompt=True)
    # Some have no switch, and always open the reasoning.
    return str(
        template + ("{{- '\\n</think>\\n\\n' }}" if start.rstrip().endswith("<think>") else "")
    )


class _Chosen:
    """A logits processor that notes how likely each token was, before any check."""

    def __init__(self) -> None:
        self.steps: list[Tensor] = []
        self.last: Tensor | None = None
        # Of the new tokens. `generate` may take a step more than it returns, so count from here.
        self.start = 0

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.last is None:
            self.start = input_ids.shape[1]
        self._note(input_ids)
        self.last = scores.float().log_softmax(dim=1)
        return scores

    def log_chances(self, said: Tensor) -> Tensor:
        self._note(said)
        return torch.cat(self.steps, dim=1).cpu()

    def _note(self, said: Tensor) -> None:
        if self.last is not None:
            self.steps.append(self.last.gather(1, said[:, -1:]))
