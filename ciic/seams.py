"""How `ciic` joins the captioner, which imports this module wherever it finds `ciic` beside it.

Each part imports its code only when it is used, so that scoring does not wait for torch.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

from captioner.registry import (
    DIAGNOSTICS,
    EXTRAS,
    HOOKS,
    MATCHERS,
    PROCESSORS,
    RANKERS,
    READERS,
)

READER, RANKER, ADDITIONS = "formats", "consensus_and_names", "additions"


def _later(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"ciic.{name}")(*arguments)


READERS.register(READER)(_later("formats.annotations:read_images"))
MATCHERS.register("file_names")(_later("formats.matching:match_photos"))
DIAGNOSTICS.register("captions")(_later("diagnostics.captions:diagnose"))
EXTRAS.register(ADDITIONS)(_later("grounded.additions:Additions.from_payload"))
PROCESSORS.register("object_penalty")(_later("grounded.decoding:open_object_penalty"))
RANKERS.register(RANKER)(_later("grounded.decoding:open_ranker"))
# In this order: a vocabulary grows before anything is fitted to it.
HOOKS.register("words")(_later("grounded.adapting:WordsHook"))
HOOKS.register("grounding")(_later("grounded.stage:open_grounding"))
HOOKS.register("neighbours")(_later("grounded.stage:NeighboursHook"))
