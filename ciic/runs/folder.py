"""The layout of a run folder. It can be moved: no path outside it is needed to caption."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..views import EXTRACTORS

if TYPE_CHECKING:
    from captioner.config import Config

DEFAULT_RUN = "output"
TOKEN_CACHE = "cache"
STARTER = Path(__file__).resolve().parent.parent / "starter" / "starter.safetensors"


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def detector(self) -> Path:
        return self.root / "detector"

    @property
    def token_cache(self) -> Path:
        """What a shared encoder gave for each photo, until both views are extracted."""
        return self.detector / TOKEN_CACHE

    @property
    def captioner(self) -> Path:
        return self.root / "captioner"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def results(self) -> Path:
        return self.root / "results.json"

    @property
    def split(self) -> Path:
        return self.root / "split.json"

    @property
    def data(self) -> Path:
        return self.root / "data.json"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def confidence(self) -> Path:
        return self.root / "confidence" / "weights.json"

    @property
    def names(self) -> Path:
        return self.root / "names.pt"

    @property
    def start(self) -> Path:
        """The captioner that `--from` named, as it was."""
        return self.root / "start" / "model.pt"

    @property
    def unfinished(self) -> Path:
        """There while `ciic fit` has work left."""
        return self.root / "unfinished"

    def store(self, view: str) -> Path:
        return self.root / "features" / f"{view}.h5"

    def extractor(self, view: str) -> Path:
        """The network that made a view's features, kept to caption new photos."""
        return self.root / EXTRACTORS / f"{view}.pt"

    def models(self) -> list[Path]:
        """The trained captioners in it. The paper's recipe puts several beside `captioner/`."""
        return sorted(self.root.glob("*/*/best.pt"))

    def clear_token_cache(self) -> None:
        """Only our own files go, in case the folder held others."""
        for file in self.token_cache.glob(32 * "[0-9a-f]" + "*.npy"):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.token_cache.rmdir()

    def set_paths(self, config: "Config", captions: str | Path, *, two_views: bool) -> None:
        """Make `config` train in this folder, on this folder's feature stores."""
        config.out, config.data.captions = str(self.captioner), str(captions)
        config.data.primary = str(self.store("primary"))
        config.data.iod = str(self.store("iod")) if two_views else None


def run_of(path: Path, *, or_beside: bool = False) -> RunFolder | None:
    """The run folder that holds a model: RUN, RUN/captioner or RUN/captioner/STAGE/best.pt.

    `or_beside` also takes RUN/ANY_NAME, where `ciic train` may write.
    """
    if RunFolder(path := path.resolve()).captioner.is_dir():
        return RunFolder(path)
    folder = path.parent.parent if path.is_file() else path
    run = RunFolder(folder.parent)
    return run if or_beside or run.captioner == folder else None
