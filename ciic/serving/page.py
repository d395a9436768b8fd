"""The live page's server. The browser holds the photos, so nothing of a visit is kept here."""

import functools
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from captioner.data.images import PHOTO_SUFFIXES
from captioner.storage import limits
from captioner.storage.digests import value_digest

from ..captioning.interface import COLUMNS, Captioner
from ..storage.formulas import FORMULA
from .endpoint import ROUTE, Endpoint
from .listening import HEADERS
from .regions import look

_FILES = {"/": ".html", "/page.js": ".js", "/page.css": ".css"}


def application(captioner: Captioner) -> Starlette:
    endpoint, options = Endpoint(captioner), captioner.options.items()
    about = {
        # By this an open page notices that the server has come back with another model.
        "model": value_digest(captioner.settings()),
        "options": [
            each._asdict() | {"name": name, "kind": each.kind.__name__, "default": captioner[name]}
            for name, each in options
        ],
        "suffixes": sorted(PHOTO_SUFFIXES),
        "most_bytes": limits.UPLOAD_BYTES,
        "columns": COLUMNS,
        "formula": FORMULA,
    }

    def file(request: Request) -> Response:
        return FileResponse(Path(__file__).with_suffix(_FILES[request.url.path]), headers=HEADERS)

    works = {ROUTE: endpoint.caption, f"{ROUTE}/": endpoint.caption}
    works["/look"] = functools.partial(look, endpoint)
    routes = [Route(path, file) for path in _FILES]
    routes.append(Route("/about", lambda _: JSONResponse(about, headers=HEADERS)))
    methods = ["GET", "POST", "PUT"]
    for path, work in works.items():
        routes.append(Route(path, functools.partial(endpoint.answer, work), methods=methods))
    return Starlette(routes=routes)
