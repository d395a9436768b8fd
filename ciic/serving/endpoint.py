"""The HTTP endpoint: a photo in, JSON out."""

import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.storage import limits

from ..captioning.describing import Describer, Row
from ..captioning.photo_captioner import PhotoCaptioner
from ..views.photos import load_photo

ROUTE = "/caption"
_OPTIONS: dict[str, type] = {
    **dict.fromkeys(("beam_size", "n_best", "no_repeat", "top_k", "seed"), int),
    **dict.fromkeys(("length_penalty", "top_p", "temperature", "check"), float),
    **dict.fromkeys(("banned", "consensus"), str),
}

# The page and the endpoint share the networks, and their caches.
NETWORKS = threading.Lock()


async def answer(captioner: PhotoCaptioner, request: Request) -> Response:
    try:
        if request.method != "POST":
            raise HTTPException(405, f"POST a photo to {ROUTE}.", {"Allow": "POST"})
        content = await _photo(request)
        row = await run_in_threadpool(_describe, captioner, content, request.query_params)
    except HTTPException as error:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    except (ClientDisconnect, InputError, MultiPartException) as error:
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse(row)


async def _photo(request: Request) -> bytes:
    """The body, or the one file of a form."""
    body, size = bytearray(), 0
    async for part in request.stream():
        size += len(part)
        # Read on for a while: a client that is cut off while it sends never sees the answer.
        if size > 10 * limits.UPLOAD_BYTES:
            break
        body += part if size <= limits.UPLOAD_BYTES else b""
    if size > limits.UPLOAD_BYTES:
        raise HTTPException(413, f"A photo may have {limits.UPLOAD_BYTES:,} bytes. Scale it down.")
    if not body:
        raise HTTPException(400, "The request is empty. Send the photo as its body, or in a form.")
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return bytes(body)

    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": bytes(body)}

    try:
        async with Request(request.scope, again).form() as form:
            values = [value for _, value in form.multi_items()]
            if len(values) != 1 or not isinstance(values[0], UploadFile):
                raise HTTPException(400, "The form must hold one file. Options go in the address.")
            return await values[0].read()
    except ValueError as error:
        raise HTTPException(400, f"The form cannot be read ({error}).") from error


def _describe(captioner: PhotoCaptioner, content: bytes, query: Mapping[str, str]) -> Row:
    options = {}
    for name, text in query.items():
        if name not in _OPTIONS:
            raise InputError(f"There is no option {name!r}. Choose from {', '.join(_OPTIONS)}.")
        try:
            options[name] = _OPTIONS[name](text)
        except ValueError as error:
            raise InputError(f"{name} must be a number of its kind, not {text!r}.") from error
    # Decoded under the lock too, so that many large photos are never in memory at once.
    with NETWORKS, tempfile.TemporaryDirectory() as scratch:
        describer = Describer(captioner, Decoding.of(**options), alternatives="n_best" in options)
        (path := Path(scratch, "photo")).write_bytes(content)
        try:
            photo = captioner.shrink(load_photo(path))
        except InputError as error:
            raise HTTPException(415, str(error).replace(str(path), "The upload")) from error
        return describer([photo])[0]
