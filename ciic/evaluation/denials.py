"""How often `ciic verify` denies a caption's nouns. It needs only the photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from captioner.data.matching import Entry, Photo
from captioner.errors import InputError
from captioner.metrics.tally import Tally, ratio

from ..cleaning.checking import Caption, Checker
from ..views.photos import photos_for


class Denials:
    def __init__(self, folder: Path, images: Sequence[Entry], device: str = "auto") -> None:
        self.folder, self.images = folder, {image.id: image for image in images}
        self.checker = Checker(device=device)

    def __call__(self, results: Mapping[str, str]) -> tuple[list[Tally], dict[str, str]]:
        paths = photos_for([self.images.get(i, Photo(i)) for i in results], self.folder)
        records = self.checker(map(Caption, paths, results.values()))
        denied, nouns, unchecked = [], [], []
        for name, record in zip(
            results, tqdm(records, "judging", len(paths), delay=2), strict=True
        ):
            if "error" in record:
                raise InputError(f"{self.folder}, image {name}: {record['error']}")
            chances = [each["probability"] for each in record["objects"]]
            denied.append(sum(chance < self.checker.threshold for chance in chances))
            nouns.append(len(chances))
            unchecked.append("problem" in record)
        tallies = [
            # A refusal or another language must not pass for a caption that invents nothing.
            ratio(
                "EstimatedDeniedCaptions", list(map(bool, denied)), [not each for each in unchecked]
            ),
            ratio("EstimatedDeniedNouns", denied, nouns),
            ratio("NotCheckable", unchecked),
        ]
        return tallies, {
            "denied": f"model-labelled:{self.checker.panel.identity.replace(' and ', '+')}"
        }
