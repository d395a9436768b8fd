"""Serve a page that captions photos and shows what each region does, and an HTTP endpoint."""

import argparse
import importlib.util
import logging
import os

from captioner.errors import InputError

from .options import add_device, add_int8, add_model, add_prompt

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("--host", default="127.0.0.1", help="default: %(default)s, for this machine alone")
    add("--port", type=int, default=7860, help="default: %(default)s")
    add_prompt(parser)
    add_device(parser)
    add_int8(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 < args.port < 2**16:
        raise InputError(f"--port must be 1 to 65535, not {args.port}.")
    if importlib.util.find_spec("gradio") is None:
        raise InputError("`ciic serve` needs Gradio. Run: pip install gradio")
    # Both libraries read these when they are imported.
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", HF_HUB_DISABLE_TELEMETRY="1")

    from ..captioning.foreign import ForeignCaptioner, is_foreign
    from ..captioning.photo_captioner import PhotoCaptioner
    from ..hallucination.checked_model import ForeignDescriber

    captioner: PhotoCaptioner | ForeignDescriber
    if is_foreign(args.model):
        model = ForeignCaptioner(args.model, args.device)
        captioner = ForeignDescriber(model, args.prompt, args.max_tokens)
    elif args.prompt is not None or args.max_tokens is not None:
        raise InputError("--prompt and --max-tokens are for a --model from Hugging Face.")
    else:
        captioner = PhotoCaptioner.load(args.model, args.device, int8=args.int8)
    if args.host not in ("127.0.0.1", "localhost", "::1", "[::1]"):
        logger.warning("The page has no password: all who reach %s can use it.", args.host)

    from ..serving.page import serve

    serve(captioner, args.host, args.port)
