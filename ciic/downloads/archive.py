"""Unpacking a zip that came from elsewhere."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

from tqdm import tqdm

from captioner.storage.writing import atomic_write

from .transfer import DownloadError


def unpack(archive: Path, patterns: Sequence[str], folder: Path, strip: str = "") -> None:
    """Write the members that match into `folder`, without the leading `strip` of their names.

    Every member becomes a plain file, after its CRC is checked. Finished ones are passed over.
    """
    try:
        with zipfile.ZipFile(archive) as source:
            members = {
                folder / _safe(member.filename.removeprefix(strip), archive): member
                for member in _matching(source, patterns, archive)
            }
            wanted = {
                path: member
                for path, member in members.items()
                if not path.is_file() or path.stat().st_size != member.file_size
            }
            _require_room(sum(member.file_size for member in wanted.values()), folder)
            for path, member in tqdm(wanted.items(), desc=archive.name, unit="file", delay=1):
                with (
                    source.open(member) as packed,
                    atomic_write(path, sync=False) as partial,
                    partial.open("wb") as file,
                ):
                    shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DownloadError(f"{archive}: damaged ({error}). Remove it and run again.") from error


def _matching(
    source: zipfile.ZipFile, patterns: Sequence[str], archive: Path
) -> list[zipfile.ZipInfo]:
    files, found = [member for member in source.infolist() if not member.is_dir()], []
    for pattern in patterns:
        if not (members := [member for member in files if fnmatchcase(member.filename, pattern)]):
            raise DownloadError(f"{archive}: holds no {pattern}. Remove it and run again.")
        found += members
    return found


def _safe(name: str, archive: Path) -> str:
    # Windows' rules know both kinds of slash, and drives.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise DownloadError(f"{archive}: {name!r} would land outside the folder. Do not trust it.")
    return name


def _require_room(size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise DownloadError(
            f"{folder}: unpacking needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. "
            "Make room and run again."
        )
