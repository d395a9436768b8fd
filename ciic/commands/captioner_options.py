"""The options by which `caption`, `serve` and `audit` open a captioner."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..captioning.interface import Captioner

_PASSED = "endpoint requests timeout side prompt max_tokens prefix suffix int8 without"


def add_model(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--model",
        required=required,
        metavar="RUN|FILE|NAME",
        help="a run folder, an exported file, a Hugging Face model by name or folder, or the name "
        "of a model at --endpoint" + ("" if required else " (default: the starter)"),
    )
    add = parser.add_argument_group("for a Hugging Face model or a served one").add_argument
    add("--prompt", metavar="TEXT", help="default: Describe this image in one sentence.")
    add("--max-tokens", type=int, metavar="N", help="the longest caption (default: 64)")
    add = parser.add_argument_group("for a served model").add_argument
    add("--endpoint", metavar="URL", help="OpenAI's chat API, up to /v1. Its key is CIIC_API_KEY")
    add("--requests", type=int, metavar="N", help="in flight at once (default: 8)")
    add("--timeout", type=float, metavar="S", help="seconds to wait for an answer (default: 300)")
    add("--side", type=int, metavar="PX", help="the longest side that is sent (default: 1024)")


def add_frame(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefix", metavar="TEXT", help="before each text, such as a trigger word")
    parser.add_argument("--suffix", metavar="TEXT", help="after each text")


def captioner_of(args: argparse.Namespace, device: str | None = None, **more: Any) -> "Captioner":
    from ..captioning.opening import open_captioner

    given = {name: vars(args).get(name) for name in _PASSED.split()}
    given = {name: value for name, value in given.items() if value is not False and value != ""}
    return open_captioner(args.model, device or args.device, **given, **more)
