"""Removing from a finished run what captioning, exporting and fine-tuning do not need."""

import contextlib
import shutil
from pathlib import Path

from captioner.data.store_writer import lock_store
from captioner.errors import InputError
from captioner.storage.locks import lock_folder

from .extractors import load_views
from .folder import RunFolder
from .loading import load_checkpoint
from .stages import is_unfinished

_SPARE = (
    *("features/primary.h5", "features/iod.h5", "start/model.pt"),
    *("captioner/xe/last.pt", "captioner/scst/last.pt", "captioner/scst.stale-*"),
    *("detector/plain/*.pth", "detector/interventional/*.pth", "detector/*/last_checkpoint"),
    *("detector/interventional.stale-*", "detector/cache/*.npy"),
)


def clean(run: RunFolder, *, dry_run: bool = False) -> dict[Path, int]:
    """Returns the bytes of each thing that is, or would be, removed."""
    if not run.metrics.is_file() or run.unfinished.exists():
        raise InputError(f"{run.root}: not a finished run of `ciic fit`, so nothing was removed.")
    with lock_folder(run.root), lock_folder(run.captioner), contextlib.ExitStack() as locks:
        if run.detector.is_dir():
            locks.enter_context(lock_folder(run.detector))
        for view in (view for view in ("primary", "iod") if run.store(view).exists()):
            locks.enter_context(lock_store(run.store(view)))
        if unfinished := _unfinished_work(run):
            raise InputError(
                f"{unfinished[0]}: is not finished, and needs what would be removed, so nothing "
                "was. Finish it with the command that began it, or remove that folder."
            )
        # Whatever stays must be enough.
        load_views(load_checkpoint(run.root), run.root, "cpu")
        root = run.root.resolve()
        found = (path for pattern in _SPARE for path in sorted(run.root.glob(pattern)))
        # A linked folder may be another run's too.
        spare = {path: _size(path) for path in found if path.parent.resolve().is_relative_to(root)}
        if not dry_run:
            for path in spare:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
    return spare


def _unfinished_work(run: RunFolder) -> list[Path]:
    """Other commands may have begun a stage in the run since `fit` ended."""
    captioners = (stage for name in ("xe", "scst") for stage in run.root.glob(f"*/{name}"))
    detectors = (run.detector / name for name in ("plain", "interventional"))
    return [
        *filter(is_unfinished, captioners),
        *(d for d in detectors if any(d.glob("*.pth")) and not (d / "detector.pth").exists()),
        *run.root.glob("features/*.h5.shards"),
    ]


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_size for file in files)
