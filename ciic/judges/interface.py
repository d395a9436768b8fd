"""What a judge is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from PIL import Image

from ..cleaning.claims.reading import Claim
from ..views.photos import UnreadablePhoto

# For each photo and each of its claims, the probability or why there is none.
Verdicts = list[Sequence[float | UnreadablePhoto]]


class Judge(ABC):
    """A kind needs only `__call__`. docs/plugins.md describes the rest."""

    # The most photos in one call of `judge_all`.
    batch_size = 8

    def __init__(self, identity: str, weights: str | None = None, settings: str = "") -> None:
        """`identity` is for people to read. A calibration holds only for the same `weights`, and
        the cache of verdicts only for the same `settings` too."""
        self.identity, self.weights, self.settings = identity, weights or identity, settings

    def key(self, claim: Claim) -> str:
        """Claims of one photo that have the same key share a verdict."""
        return repr(tuple(claim._replace(spans=())))

    @abstractmethod
    def __call__(self, photo: Image.Image, claims: Sequence[Claim]) -> Sequence[float]:
        """The probability of each claim, by this judge alone."""

    def ready(self) -> None:  # noqa: B027
        """Load the model. That waits until here, as all verdicts may be in the cache."""

    def shrink(self, photo: Image.Image) -> Any:
        """All that `judge_all` needs of a photo. Several threads call this meanwhile."""
        return photo

    def judge_all(self, photos: Sequence[Any], claims: Sequence[Sequence[Claim]]) -> Verdicts:
        verdicts = Verdicts()
        for photo, own in zip(photos, claims, strict=True):
            try:
                verdicts.append(self(photo, own))
            except UnreadablePhoto as error:
                verdicts.append([error] * len(own))
        return verdicts
