"""Removing from a finished run what captioning, exporting and fine-tuning do not need."""

import shutil
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.locks import lock_folder

from .extractors import load_views
from .folder import RunFolder
from .loading import load_checkpoint

_SPARE = (
    *("features/primary.h5", "features/iod.h5", "features/*.h5.shards", "start/model.pt"),
    *("captioner/xe/last.pt", "captioner/scst/last.pt", "captioner/scst.stale-*"),
    *("detector/plain/*.pth", "detector/interventional/*.pth", "detector/*/last_checkpoint"),
    *("detector/interventional.stale-*", "detector/cache/*.npy"),
)


def clean(run: RunFolder, *, dry_run: bool = False) -> dict[Path, int]:
    """Returns the bytes of each thing that is, or would be, removed."""
    if not run.metrics.is_file() or run.unfinished.exists():
        raise InputError(f"{run.root}: not a finished run of `ciic fit`, so nothing was removed.")
    with lock_folder(run.root), lock_folder(run.captioner):
        # Whatever stays must be enough.
        load_views(load_checkpoint(run.root), run.root, "cpu")
        root = run.root.resolve()
        found = (path for pattern in _SPARE for path in sorted(run.root.glob(pattern)))
        # A linked folder may be another run's too.
        spare = {path: _size(path) for path in found if path.parent.resolve().is_relative_to(root)}
        for path in () if dry_run else spare:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    return spare


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_size for file in files)
