"""Whether a stage's steps may be recorded as CUDA graphs, and if not, why."""

from ..config import Config, StageConfig
from ..modeling.decoder import ITDLayer
from ..modeling.encoder import UFTLayer
from ..modeling.model import CIIC
from ..runtime.processes import Group

NOT_REPLAYED = "steps are not replayed as CUDA graphs: {}"


def obstacle(model: CIIC, config: Config, stage: str, group: Group) -> str | None:
    """On a CUDA device. A part that waits for the device is found only when a step is rehearsed."""
    settings: StageConfig = getattr(config, stage)
    if not config.graphs:
        return "graphs=false"
    if group.size > 1:
        return "there are several processes"
    if settings.accumulate > 1:
        return f"{stage}.accumulate takes a step in several passes"
    if config.precision == "float16":
        return "float16 scales its gradients, which precision=auto need not"
    return plugin_obstacle(model, settings)


def plugin_obstacle(model: CIIC, settings: StageConfig) -> str | None:
    """A plug-in whose Python a replay could freeze, and which may not expect padded rows."""
    if settings.losses:
        return f"the loss {settings.losses} is a plug-in"
    for kind in map(type, model.modules()):
        # The class's own attributes, since a subclass may add any Python to a recordable class.
        if issubclass(kind, CIIC | UFTLayer | ITDLayer) and not vars(kind).get("recordable"):
            return f"{kind.__name__} does not declare `recordable = True`"
    return None
