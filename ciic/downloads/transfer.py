"""One file over HTTP, going on from where an earlier try stopped."""

import hashlib
import http.client
import re
import urllib.error
import urllib.request
from pathlib import Path

from tqdm import tqdm

from captioner.storage.writing import write_text

_BLOCK = 1 << 20
_SILENT_SECONDS = 60
_FRUITLESS_TRIES = 3


class DownloadError(OSError):
    """The message names the address or file, the cause and the remedy."""


def fetch(url: str, target: Path, checksum: str = "") -> None:
    """Make `target` a whole copy of `url`. `checksum` is as in "sha256:b685..."."""
    if target.exists():
        if not _matches(target, checksum):
            raise DownloadError(f"{target}: is not the file at {url}. Move it away and run again.")
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + ".download")
    # The server's name for the version in `partial`, so that two versions are never joined.
    version = target.with_name(target.name + ".download-version")
    furthest = fruitless = 0
    while True:
        try:
            _continue(url, partial, version)
            break
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as e:
            size = partial.stat().st_size if partial.exists() else 0
            fruitless, furthest = 0 if size > furthest else fruitless + 1, max(size, furthest)
            if fruitless == _FRUITLESS_TRIES:
                raise DownloadError(
                    f"{url}: {e}. Run again to go on, or fetch it by other means to {target}."
                ) from e
    version.unlink(missing_ok=True)
    if not _matches(partial, checksum):
        partial.unlink()
        raise DownloadError(f"{url}: the checksum is not {checksum}. Run again, or try a --mirror.")
    partial.replace(target)


def _continue(url: str, partial: Path, version: Path) -> None:
    have = partial.stat().st_size if partial.exists() and version.exists() else 0
    # From one byte back: a range that starts at the end of a whole file would be refused.
    headers = {"Range": f"bytes={have - 1}-"} if have else {}
    if have and (known := version.read_text()):
        headers["If-Range"] = known
    request = urllib.request.Request(url, headers={"User-Agent": "ciic", **headers})
    try:
        reply = urllib.request.urlopen(request, timeout=_SILENT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            version.unlink(missing_ok=True)
        raise
    with reply, partial.open("r+b" if have else "wb") as file:
        resumed = re.match(r"bytes (\d+)-", reply.headers.get("Content-Range", ""))
        start = min(have, int(resumed[1])) if resumed else 0
        file.truncate(file.seek(start))
        write_text(version, reply.headers.get("ETag") or reply.headers.get("Last-Modified") or "")
        length = reply.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else None
        name = partial.stem
        with tqdm(desc=name, initial=start, total=total, unit="B", unit_scale=True, delay=1) as bar:
            while block := reply.read1(_BLOCK):
                bar.update(file.write(block))
        if total is not None and file.tell() < total:
            raise ConnectionError("the connection closed early")


def _matches(path: Path, checksum: str) -> bool:
    if not checksum:
        return True
    algorithm, expected = checksum.split(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected
