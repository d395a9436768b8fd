"""What `ciic download` can fetch, and from where."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from captioner.metrics.chair.original import AUTHORS_LIST
from captioner.metrics.spice import CORENLP_JARS

from .archive import unpack
from .transfer import fetch


@dataclass(frozen=True)
class Source:
    url: str
    # Empty where none is published. A zip is then checked by its length and its members' CRCs.
    checksum: str = ""
    # For a zip: patterns of the members to keep, and the start of their names to leave off.
    members: tuple[str, ...] = ()
    strip: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_CORENLP = "stanford-corenlp-full-2015-12-09"

SOURCES = {
    "chair": [
        Source(
            "https://raw.githubusercontent.com/LisaAnne/Hallucination/"
            f"6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/{AUTHORS_LIST}",
            "sha256:b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
        )
    ],
    "spice": [
        Source(
            f"https://nlp.stanford.edu/software/{_CORENLP}.zip",
            members=tuple(f"{_CORENLP}/{name}" for name in CORENLP_JARS),
            strip=f"{_CORENLP}/",
        )
    ],
}


def download(sources: Sequence[Source], folder: Path, mirror: str | None = None) -> None:
    """Fetch and unpack what `folder` lacks. `mirror` serves the same files under one address."""
    for source in sources:
        target, done = folder / source.name, folder / f".{source.name}.unpacked"
        kept = (any(folder.glob(pattern.removeprefix(source.strip))) for pattern in source.members)
        if done.exists() and all(kept):
            continue
        done.unlink(missing_ok=True)
        # A zip that the user put there stays.
        ours = not target.exists()
        url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
        fetch(url, target, source.checksum)
        if source.members:
            unpack(target, source.members, folder, source.strip)
            done.touch()
            if ours:
                target.unlink()
