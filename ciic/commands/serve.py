"""Serve a page that captions photos and shows what each region does, and an HTTP endpoint."""

import argparse
import logging
import os

from captioner.errors import InputError

from .captioner_options import add_frame, add_model, captioner_of
from .options import add_device, add_int8

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("--host", default="127.0.0.1", help="default: %(default)s, for this machine alone")
    add("--port", type=int, default=7860, help="default: %(default)s")
    add_frame(parser)
    add_device(parser)
    add_int8(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 < args.port < 2**16:
        raise InputError(f"--port must be 1 to 65535, not {args.port}.")
    # The hub's client reads this when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    captioner = captioner_of(args).ready()

    from ..serving.listening import is_local, listen
    from ..serving.page import application

    if not is_local(args.host):
        logger.warning("The page has no password: all who reach %s can use it.", args.host)
    listen(application(captioner), args.host, args.port)
