"""How often the judge of `ciic verify` says that a caption's nouns are not there."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from captioner.data.images import Listed, Photo
from captioner.errors import InputError, listing
from captioner.metrics.tally import Tally, ratio

from ..cleaning.claims.reading import Reader
from ..judges.examining import Caption, examine
from ..judges.panel import Panel
from ..views.photos import photos_for


class Denials:
    def __init__(self, folder: Path, images: Sequence[Listed], device: str = "auto") -> None:
        self.folder, self.images = folder, {image.id: image for image in images}
        self.reader, self.panel = Reader(), Panel(device=device)

    def __call__(self, results: Mapping[str, str]) -> tuple[list[Tally], dict[str, str]]:
        paths = photos_for([self.images.get(i, Photo(i)) for i in results], self.folder)
        if missing := [name for name, path in zip(results, paths, strict=True) if not path]:
            raise InputError(f"{self.folder}: has no photo for the images {listing(missing)}.")
        found = examine(self.reader, self.panel, map(Caption, paths, results.values()))
        denied, nouns, unchecked = [], [], []
        for reading, evidence in tqdm(found, "judging", len(paths), delay=2):
            if isinstance(evidence, InputError):
                raise evidence
            odds = [
                features["judge"] for c, features in evidence.features.items() if c.kind == "object"
            ]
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
        assert self.panel.judge
        return tallies, {"denied": f"model-labelled:{self.panel.judge.identity}"}
