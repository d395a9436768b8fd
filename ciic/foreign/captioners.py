"""A Hugging Face image-to-text model, as a function from a photo to a caption."""

from pathlib import Path

from PIL import Image

from .loading import Pretrained

PROMPT = "Describe this image in one sentence."
_MOST_TOKENS = 64


def is_foreign(model: str | Path) -> bool:
    """Whether `--model` names such a model, and not one of ours."""
    path = Path(model)
    is_name = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    return (path / "config.json").is_file() or (is_name and path.suffix != ".safetensors")


class ForeignCaptioner:
    """Greedy, so that a change in the caption comes from a change in the photo."""

    def __init__(self, name: str, prompt: str | None = None, device: str = "auto") -> None:
        files = self.files = Pretrained(name, "an image-to-text model", device)
        self.model, self.processor = (
            files.model("AutoModelForImageTextToText"),
            files.part("AutoProcessor"),
        )
        self.prompt = None
        if getattr(self.processor, "chat_template", None):
            parts = [{"type": "image"}, {"type": "text", "text": prompt or PROMPT}]
            chat = [{"role": "user", "content": parts}]
            self.prompt = self.processor.apply_chat_template(chat, add_generation_prompt=True)
            # Tiles would take 17 times as long, for each of a photo's many versions.
            if hasattr(self.processor.image_processor, "do_image_splitting"):
                self.processor.image_processor.do_image_splitting = False
        else:
            self.processor = files.part("AutoImageProcessor")
        self.tokenizer = files.part("AutoTokenizer")

    def __call__(self, photo: Image.Image) -> str:
        text = {"text": self.prompt} if self.prompt else {}
        inputs = self.processor(images=[photo], return_tensors="pt", **text).to(self.files.device)
        with self.files.running():
            (ids,) = self.model.generate(**inputs, max_new_tokens=_MOST_TOKENS, do_sample=False)
        echoed = (
            inputs["input_ids"].shape[1] if text and not self.model.config.is_encoder_decoder else 0
        )
        return str(self.tokenizer.decode(ids[echoed:], skip_special_tokens=True)).strip()
