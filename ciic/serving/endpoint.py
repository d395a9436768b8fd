"""The HTTP endpoint: a photo in, JSON out."""

import asyncio
import shutil
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.storage import limits

from ..captioning.describing import Describer
from ..captioning.photo_captioner import PhotoCaptioner
from ..captioning.rows import Row, RowMaker
from ..hallucination.checked_model import ForeignDescriber
from ..views.photos import load_photo

ROUTE = "/caption"
_OPTIONS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("beam_size", "n_best", "no_repeat", "top_k", "seed"), int),
    **dict.fromkeys(("length_penalty", "top_p", "temperature", "check"), float),
    **dict.fromkeys(("banned", "consensus"), str),
    "names": lambda text: {"true": True, "false": False}.get(text.lower(), text),
}
_FOREIGN_OPTIONS: dict[str, Callable[[str], Any]] = {
    "prompt": str,
    "max_tokens": int,
    "check": float,
}

# One of our models, or another's with its default options.
Served = PhotoCaptioner | ForeignDescriber
# The page and the endpoint share the networks, and their caches.
NETWORKS = threading.Lock()


class Endpoint:
    """Uploads wait on disk, and are captioned one at a time."""

    def __init__(self, captioner: Served) -> None:
        self.captioner, self.open, self.turn = captioner, 0, asyncio.Lock()

    async def __call__(self, request: Request) -> Response:
        self.open += 1
        try:
            if request.method != "POST":
                raise HTTPException(405, f"POST a photo to {ROUTE}.", {"Allow": "POST"})
            if self.open > limits.OPEN_REQUESTS:
                busy = f"{limits.OPEN_REQUESTS} requests are waiting already. Try again soon."
                raise HTTPException(503, busy, {"Retry-After": "5"})
            with tempfile.TemporaryDirectory() as scratch:
                await _save(request, path := Path(scratch, "photo"))
                async with self.turn:
                    if await request.is_disconnected():
                        raise HTTPException(499, "The client has left.")
                    query = request.query_params.multi_items()
                    row = await run_in_threadpool(_describe, self.captioner, path, query)
        except HTTPException as error:
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except (ClientDisconnect, InputError, MultiPartException) as error:
            return JSONResponse({"error": str(error)}, 400)
        finally:
            self.open -= 1
        return JSONResponse(row)


async def _body(request: Request) -> AsyncGenerator[bytes, None]:
    size, parts = 0, request.stream()
    try:
        # Read on for a while: a client that is cut off while it sends never sees the answer.
        while size <= 10 * limits.UPLOAD_BYTES:
            if not (part := await asyncio.wait_for(anext(parts, b""), limits.STALL_SECONDS)):
                break
            if (size := size + len(part)) <= limits.UPLOAD_BYTES:
                yield part
    except TimeoutError as error:
        stalled = f"Nothing came for {limits.STALL_SECONDS} seconds. Send the photo again."
        raise HTTPException(408, stalled, {"Connection": "close"}) from error
    if size > limits.UPLOAD_BYTES:
        raise HTTPException(413, f"A photo may have {limits.UPLOAD_BYTES:,} bytes. Scale it down.")
    if not size:
        raise HTTPException(400, "The request is empty. Send the photo as its body, or in a form.")


async def _save(request: Request, path: Path) -> None:
    """The body, or the one file of a form."""
    with path.open("wb") as file:
        if not request.headers.get("content-type", "").startswith("multipart/form-data"):
            async for part in _body(request):
                file.write(part)
            return
        try:
            form = await MultiPartParser(request.headers, _body(request)).parse()
        except ValueError as error:
            raise HTTPException(400, f"The form cannot be read ({error}).") from error
        try:
            values = [value for _, value in form.multi_items()]
            if len(values) != 1 or not isinstance(values[0], UploadFile):
                raise HTTPException(400, "The form must hold one file. Options go in the address.")
            await run_in_threadpool(shutil.copyfileobj, values[0].file, file)
        finally:
            await form.close()


def _describe(captioner: Served, path: Path, query: Sequence[tuple[str, str]]) -> Row:
    options: dict[str, Any] = {}
    kinds = _OPTIONS if isinstance(captioner, PhotoCaptioner) else _FOREIGN_OPTIONS
    for name, text in query:
        if name not in kinds:
            raise InputError(f"There is no option {name!r}. Choose from {', '.join(kinds)}.")
        if name in options and name != "banned":
            raise InputError(f"{name} is given twice. Give it once.")
        text = f"{options[name]},{text}" if name in options else text
        try:
            options[name] = kinds[name](text)
        except ValueError as error:
            raise InputError(f"{name} must be a number of its kind, not {text!r}.") from error
    # Decoded under the lock too, so that many large photos are never in memory at once.
    with NETWORKS:
        describer: RowMaker = (
            Describer(captioner, Decoding.of(**options), alternatives="n_best" in options)
            if isinstance(captioner, PhotoCaptioner)
            else captioner.with_options(**options)
        )
        try:
            photo = describer.shrink(load_photo(path))
        except InputError as error:
            raise HTTPException(415, str(error).replace(str(path), "The upload")) from error
        return describer([photo])[0]
