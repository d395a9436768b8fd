"""How `ciic` joins the captioner, which imports this module wherever it finds `ciic` beside it.

Each part imports its code only when it is used, so that scoring does not wait for torch.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

from captioner.registry import (
    DIAGNOSTICS,
    EXTRAS,
    HASHERS,
    HOOKS,
    MATCHERS,
    OPTIMIZERS,
    PROCESSORS,
    RANKERS,
    READERS,
    SPLITTERS,
)

READER, RANKER, ADDITIONS = "formats", "consensus_and_names", "additions"


def _later(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(f"ciic.{name}")(*arguments)


READERS.register(READER)(_later("formats.annotations:read_images"))
MATCHERS.register("file_names")(_later("formats.matching:match_photos"))
SPLITTERS.register("copies")(_later("runs.stored_splits:split_stored"))
HASHERS.register("source")(_later("storage.source_code:source_digest"))
DIAGNOSTICS.register("captions")(_later("diagnostics.captions:diagnose"))
OPTIMIZERS.register("muon")(_later("grounded.muon:Muon"))
EXTRAS.register(ADDITIONS)(_later("grounded.additions:Additions.from_payload"))
PROCESSORS.register("object_penalty")(_later("grounded.decoding:open_object_penalty"))
RANKERS.register(RANKER)(_later("grounded.decoding:open_ranker"))
# In this order: the model is built, and its vocabulary grows, before anything is fitted to it.
HOOKS.register("watching")(_later("diagnostics.watching:WatchingHook"))
HOOKS.register("seen")(_later("runs.earlier:SeenHook"))
HOOKS.register("warm_start")(_later("grounded.warm_start:WarmStartHook"))
HOOKS.register("words")(_later("grounded.adapting:WordsHook"))
HOOKS.register("grounding")(_later("grounded.stage:open_grounding"))
HOOKS.register("neighbours")(_later("grounded.stage:NeighboursHook"))
