"""The review's server."""

import io
import json
import uuid
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from captioner.errors import InputError
from captioner.storage.writing import WriteError

from ...serving.listening import HEADERS
from ...views.photos import load_small
from .index import VIEWS
from .review import Action, Conflict, Review

_FILES = {"/": ".html", "/page.js": ".js", "/page.css": ".css"}
_SIDE = 1600


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, which can hold half an emoji."""
        return json.dumps(content).encode()


def application(review: Review) -> Starlette:
    # A caption's number, and so its photo's address, holds only until the server stops.
    run = uuid.uuid4().hex

    def reply(number: int | None, note: str = "", status: int = 200) -> Response:
        found = {
            "card": review.card(number),
            "progress": review.progress(),
            "note": note,
            "run": run,
        }
        return _Json(found, status, HEADERS)

    def file(request: Request) -> Response:
        return FileResponse(Path(__file__).with_suffix(_FILES[request.url.path]), headers=HEADERS)

    def card(request: Request) -> Response:
        given = request.query_params
        view, step, name = given.get("view", "all"), given.get("step"), given.get("name", "")
        since = int(text) if (text := given.get("since", "")[:15]).isdecimal() else 0
        with review.turn:
            number = review.index.number_of(name) if name else None
            if view in VIEWS and (step or not name):
                query, back = given.get("q", ""), step == "back"
                number = review.index.step(view, query, number, back=back, since=since)
        return reply(number)

    def photo(request: Request) -> Response:
        with review.turn:
            entry = review.index.get(min(request.path_params["number"], 2**62))
        try:
            picture = Image.fromarray(load_small((entry and entry.photo) or b"", _SIDE))
        except InputError:
            return Response(status_code=404)
        picture.save(encoded := io.BytesIO(), "JPEG", quality=88)
        return Response(encoded.getvalue(), media_type="image/jpeg", headers=HEADERS)

    async def decide(request: Request) -> Response:
        own = f"http://{request.headers['host']}"
        # Another site's page cannot send a header of its own.
        if request.headers.get("origin", own) != own or "x-run" not in request.headers:
            return _Json({"note": "Another site's page may not decide anything here."}, 403)
        try:
            action = Action.model_validate(await request.json())
            number = await run_in_threadpool(review.number_of, action.name)
            return reply(number, await run_in_threadpool(review.act, action))
        except Conflict:
            return reply(
                number,
                "Another tab has decided otherwise. This is its decision, and yours is not saved.",
                409,
            )
        except ValidationError as error:
            return _Json({"note": f"Not saved: {error.errors()[0]['msg']}."}, 400)
        except (ValueError, WriteError) as error:
            return _Json({"note": f"Not saved: {error}"}, 400)

    routes = [Route(path, file) for path in _FILES]
    routes += [
        Route("/card", card),
        Route("/photo/{number:int}", photo),
        Route("/decide", decide, methods=["POST"]),
    ]
    return Starlette(routes=routes)
