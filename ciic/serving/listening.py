"""Running a page's server."""

import ipaddress
import re
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from captioner.errors import InputError

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def listen(app: Starlette, host: str, port: int) -> None:
    """Until the process is stopped."""
    address = host.strip("[]")
    family, shown = (socket.AF_INET6, f"[{address}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((address, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}. Choose another --port.") from error
    print(f"Serving at http://{shown}:{listener.getsockname()[1]}/", flush=True)
    guarded = _for_this_machine(app) if is_local(host) else app
    config = uvicorn.Config(guarded, log_level="warning", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _for_this_machine(app: ASGIApp) -> ASGIApp:
    """A site whose name leads to this machine is still another site."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        host = Headers(scope=scope).get("host", "") if "headers" in scope else "localhost"
        if is_local(re.sub(r":\d+$", "", host)):
            await app(scope, receive, send)
        else:
            await PlainTextResponse("Open this page as localhost.", 400)(scope, receive, send)

    return guarded
