"""A kind of captioner. It names a photo's main colour, where yours would call a model.

ciic caption --plugin own_captioner.py --model colour:light photo.jpg
"""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageStat

from ciic.plugins import CAPTIONERS, Captioner, Option


@CAPTIONERS.register("colour")
class ColourCaptioner(Captioner):
    batch_size = 8

    def own_options(self) -> Mapping[str, Option]:
        return {"least": Option("The least mean that counts", int, 0, 0, 255)}

    def __call__(self, photos: Sequence[Image.Image]) -> list[dict[str, Any]]:
        rows = []
        for photo in photos:
            mean, colour = max(
                zip(ImageStat.Stat(photo).mean, ("red", "green", "blue"), strict=True)
            )
            said = {"caption": f"Mostly {colour} {self.name}.", "confidence": mean / 255}
            rows.append(said if mean >= self["least"] else {"error": "it is too dark."})
        return rows
