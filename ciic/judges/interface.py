"""What a judge is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from PIL import Image

from ..cleaning.claims.reading import Claim


class Judge(ABC):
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
