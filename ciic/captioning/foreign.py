"""A Hugging Face image-to-text model, as a function from a photo to a caption."""

from pathlib import Path

from PIL import Image

from ..pretrained.files import ModelFiles, Purpose
from ..pretrained.frozen import FrozenModel
from ..pretrained.loading import load_part

PROMPT = "Describe this image in one sentence."
_MOST_TOKENS = 64
_CAPTIONER = Purpose("an image-to-text model", "HuggingFaceTB/SmolVLM-256M-Instruct")


def is_foreign(model: str | Path) -> bool:
    """Whether `--model` names such a model, and not one of ours."""
    path = Path(model)
    is_name = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    return (path / "config.json").is_file() or (is_name and path.suffix != ".safetensors")


class ForeignCaptioner:
    """Greedy, so that a change in the caption comes from a change in the photo."""

    def __init__(self, name: str, prompt: str | None = None, device: str = "auto") -> None:
        files = ModelFiles(name, _CAPTIONER)
        self.frozen = FrozenModel(files, "AutoModelForImageTextToText", device)
        self.model, self.processor = self.frozen.model, load_part(files, "AutoProcessor")
        self.prompt = None
        if getattr(self.processor, "chat_template", None):
            parts = [{"type": "image"}, {"type": "text", "text": prompt or PROMPT}]
            chat = [{"role": "user", "content": parts}]
            self.prompt = self.processor.apply_chat_template(chat, add_generation_prompt=True)
            # Tiles would take 17 times as long, for each of a photo's many versions.
            if hasattr(self.processor.image_processor, "do_image_splitting"):
                self.processor.image_processor.do_image_splitting = False
        else:
            self.processor = load_part(files, "AutoImageProcessor")
        self.tokenizer = load_part(files, "AutoTokenizer")

    def __call__(self, photo: Image.Image) -> str:
        text = {"text": self.prompt} if self.prompt else {}
        inputs = self.processor(images=[photo], return_tensors="pt", **text).to(self.frozen.device)
        with self.frozen.running():
            (ids,) = self.model.generate(**inputs, max_new_tokens=_MOST_TOKENS, do_sample=False)
        echoed = (
            inputs["input_ids"].shape[1] if text and not self.model.config.is_encoder_decoder else 0
        )
        return str(self.tokenizer.decode(ids[echoed:], skip_special_tokens=True)).strip()
