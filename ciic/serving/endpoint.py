"""The HTTP endpoint: a photo in, JSON out."""

import asyncio
import contextlib
import shutil
import tempfile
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
from captioner.storage import limits

from ..captioning.interface import Captioner, Row
from ..pretrained.answers import ServerError
from ..views.photos import Pixels, load_photo

ROUTE = "/caption"
Query = Sequence[tuple[str, str]]
Work = Callable[[Pixels, Query], Row]
_READERS: dict[type, Callable[[str], Any]] = {int: int, float: float}
_READERS[bool] = lambda text: {"true": True, "false": False}[text.lower()]


class Endpoint:
    """Uploads wait on disk, and take turns at the model."""

    def __init__(self, captioner: Captioner) -> None:
        self.captioner, self.open, self.turn = captioner, 0, asyncio.Semaphore(captioner.at_once)

    async def answer(self, work: Work, request: Request) -> Response:
        self.open += 1
        try:
            if request.method != "POST":
                raise HTTPException(405, f"POST a photo to {ROUTE}.", {"Allow": "POST"})
            # Any page that the user visits could otherwise spend their model's time, or their key.
            if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                raise HTTPException(403, "Another site's page may not send photos here.")
            if self.open > limits.OPEN_REQUESTS:
                busy = f"{limits.OPEN_REQUESTS} requests are waiting already. Try again soon."
                raise HTTPException(503, busy, {"Retry-After": "5"})
            with tempfile.TemporaryDirectory() as scratch:
                await _save(request, path := Path(scratch, "photo"))
                # Decoded in its turn too, so that many large photos are never in memory at once.
                async with self.turn:
                    if await request.is_disconnected():
                        raise HTTPException(499, "The client has left.")
                    query = request.query_params.multi_items()
                    row = await run_in_threadpool(lambda: work(_pixels(path), query))
        except HTTPException as error:
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except (ClientDisconnect, InputError, MultiPartException) as error:
            return JSONResponse(
                {"error": str(error)}, 502 if isinstance(error, ServerError) else 400
            )
        finally:
            self.open -= 1
        return JSONResponse(row, 422 if "error" in row else 200)

    def caption(self, photo: Pixels, query: Query) -> Row:
        options, known = Row(), self.captioner.options
        for name, text in query:
            kind = known[name].kind if name in known else str
            if name in options and kind is not list:
                raise InputError(f"{name} is given twice. Give it once.")
            options[name] = f"{options[name]},{text}" if name in options else text
            # What cannot be read stays text, which the option then refuses.
            with contextlib.suppress(KeyError, ValueError):
                options[name] = _READERS[kind](text)
        captioner = self.captioner.using(**options).ready()
        (row,) = captioner.rows([captioner.shrink(photo)])
        return row


def _pixels(path: Path) -> Pixels:
    try:
        return load_photo(path)
    except InputError as error:
        raise HTTPException(415, str(error).replace(str(path), "The upload")) from error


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
