"""The decoding options that `caption` and `predict` share."""

import argparse
import dataclasses
from typing import Any


def add_decoding(parser: argparse.ArgumentParser, *, n_best: bool = False) -> None:
    add = parser.add_argument_group("decoding").add_argument
    if n_best:
        add("--n-best", type=int, metavar="N", help="also give the N best captions, with scores")
    add("--beam-size", type=int, metavar="N", help="default: the model's own")
    add(
        "--consensus",
        choices=("none", "samples", "neighbours", "both", "learned"),
        help="choose the caption that agrees best with samples, the nearest training photos' "
        "captions, both, or a learned forecast (default: the model's own)",
    )
    add("--length-penalty", type=float, metavar="A", help="rank by log-probability / length ** A")
    add("--no-repeat", type=int, metavar="N", help="never repeat a run of N words")
    add("--banned", metavar="A,B", help="words or phrases never to say, each as written")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest words")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest words that sum to P")
    add("--temperature", type=float, metavar="T", help="sample, and more boldly with T over 1")
    add("--seed", type=int, metavar="N", help="for sampling (default: 0)")
    add(
        "--check",
        type=float,
        metavar="W",
        help="the weight against objects that a photo lacks; 0 is off",
    )
    add(
        "--names",
        action=argparse.BooleanOptionalAction,
        help="give an unfamiliar photo a plain caption (default: if the model can)",
    )


def decoding_given(args: argparse.Namespace) -> dict[str, Any]:
    from captioner.generation.decoding import Decoding

    given = {each.name: vars(args).get(each.name) for each in dataclasses.fields(Decoding)}
    return {name: value for name, value in given.items() if value is not None}
