"""Running a page's server."""

import socket

import uvicorn
from starlette.applications import Starlette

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
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])
