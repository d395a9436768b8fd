"""How often the judge of `ciic verify` says that a caption's nouns are not there."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from captioner.data.matching import Entry, Photo
from captioner.errors import InputError
from captioner.metrics.tally import Tally, ratio

from ..cleaning.checking import CHUNK, Caption, Checker
from ..views.extraction import batched
from ..views.photos import photos_for


class Denials:
    def __init__(self, folder: Path, images: Sequence[Entry], device: str = "auto") -> None:
        self.folder, self.images = folder, {image.id: image for image in images}
        self.checker = Checker(device=device)

    def __call__(self, results: Mapping[str, str]) -> tuple[list[Tally], dict[str, str]]:
        paths = photos_for([self.images.get(i, Photo(i)) for i in results], self.folder)
        captions = tqdm(map(Caption, paths, results.values()), "judging", len(paths), delay=2)
        found = (
            each for chunk in batched(captions, CHUNK) for each in self.checker.evidence(chunk)
        )
        denied, nouns, unchecked = [], [], []
        for name, (reading, evidence) in zip(results, found, strict=True):
            if isinstance(evidence, InputError):
                raise InputError(f"{self.folder}, image {name}: {evidence}")
            odds = [signs["judge"] for c, signs in evidence.signs.items() if c.kind == "object"]
            denied.append(sum(each < 0 for each in odds))
            nouns.append(len(odds))
            unchecked.append(bool(reading.problem))
        tallies = [
            # A refusal or another language must not pass for a caption that invents nothing.
            ratio(
                "EstimatedDeniedCaptions", list(map(bool, denied)), [not each for each in unchecked]
            ),
            ratio("EstimatedDeniedNouns", denied, nouns),
            ratio("NotCheckable", unchecked),
        ]
        assert self.checker.panel.judge
        return tallies, {"denied": f"model-labelled:{self.checker.panel.judge.identity}"}
