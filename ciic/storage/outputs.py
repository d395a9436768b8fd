"""Of the files that a user names, we replace only those that we wrote, unchanged since."""

import contextlib
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest
from captioner.storage.writing import Target, partial_of, remove

Named = Iterable[str | Path | None]


@dataclass(frozen=True)
class Output:
    """A path with its guard. `atomic_write` takes it in place of the path."""

    path: Path
    # Whether anything there may be replaced.
    overwrite: bool

    def __fspath__(self) -> str:
        return str(self.path)

    def require_own(self) -> None:
        if self.overwrite or not self.path.is_file() or not self.path.stat().st_size:
            return
        with contextlib.suppress(OSError):
            if file_digest(self.path) in self._record().read_text().split():
                return
        raise InputError(
            f"{self.path}: exists, and is not as ciic last wrote it. Give another name, or replace "
            "it with --overwrite."
        )

    @contextlib.contextmanager
    def replaced_by(self, new: Path) -> Iterator[None]:
        """Around the moment when `new` takes its place. It may have been edited during the work."""
        self.require_own()
        digest = file_digest(new) if new.is_file() else None
        yield
        if digest:
            # Without a cache to write to, the next run asks for --overwrite.
            with contextlib.suppress(OSError):
                self._record().parent.mkdir(parents=True, exist_ok=True)
                self._record().write_text(digest)

    def _record(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:32]
        return cache_folder("written") / name


def claim(path: str | Path, inputs: Named = (), *, overwrite: bool) -> Output:
    """Before any work, refuse an output that is a folder, an input, or someone's work."""
    refuse_input(output := Output(Path(path), overwrite), inputs)
    output.require_own()
    _remove_leftovers(output.path)
    return output


def _remove_leftovers(path: Path) -> None:
    """The partial files of this machine's commands that were killed."""
    start, _, end = partial_of(path, "\0").name.partition("\0")
    for each in path.parent.glob(f"{glob.escape(start)}*{end}"):
        process = each.name.removeprefix(start).removesuffix(end)
        if process.isdecimal() and not psutil.pid_exists(int(process)):
            remove(each)


def claim_each(paths: Named, inputs: Named = (), *, overwrite: bool) -> list[Output | None]:
    """As `claim`, for those of several that are given. They must differ."""
    given, taken, outputs = list(inputs), set[Path](), list[Output | None]()
    for path in paths:
        outputs.append(claim(path, given, overwrite=overwrite) if path else None)
        if path:
            if (place := Path(path).resolve()) in taken:
                raise InputError(f"{path}: is given for two outputs. Give each its own name.")
            taken.add(place)
    return outputs


def refuse_input(target: Target, inputs: Named) -> None:
    if (out := Path(target)).is_dir():
        raise InputError(f"{out}: is a folder that exists. Give a new name.")
    written = [each for each in (out, partial_of(out)) if each.exists()]
    for path in (Path(p) for p in inputs if p and written and Path(p).exists()):
        if any(map(path.samefile, written)):
            raise InputError(
                f"{path}: is also an input, and would be overwritten. Give another name."
            )
