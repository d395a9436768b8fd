"""A judge of your own: `ciic verify --plugin own_judge.py --judge without:piano,pink ...`.

This one knows that some things are in none of your photos. A real one would look at `photo`.
"""

from collections.abc import Sequence

from PIL import Image

from ciic.plugins import JUDGES, Claim, Judge


@JUDGES.register("without")
class Without(Judge):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(f"without:{name}")
        self.absent = set(name.split(","))

    def __call__(self, photo: Image.Image, claims: Sequence[Claim]) -> list[float]:
        return [0.01 if self.absent & {each.name, each.value} else 0.99 for each in claims]
