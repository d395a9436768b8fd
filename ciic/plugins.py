"""All that a plug-in needs. docs/plugins.md says how to write one."""

from captioner.config import Config, ModelConfig
from captioner.metrics.standard import Scoring
from captioner.metrics.tally import Tally, ratio
from captioner.modeling.cache import Cache, CacheSize
from captioner.modeling.decoder import Decoder, ITDLayer, Memory
from captioner.modeling.encoder import UFTEncoder, UFTLayer
from captioner.modeling.inputs import Tokens
from captioner.modeling.intervention import Entries
from captioner.modeling.layers import CrossAttention
from captioner.modeling.model import CIIC, Tables
from captioner.modeling.packing import Packing
from captioner.registry import DICTIONARIES, LOSSES, METRICS, MODELS, REWARDS
from captioner.training.dictionaries import DictionaryTask
from captioner.training.own_losses import Pass
from captioner.training.reward import Reward, RewardTask

from .captioning.interface import Captioner, Option
from .captioning.opening import CAPTIONERS
from .cleaning.checking import Caption, Checker
from .cleaning.claims.reading import Claim
from .judges.interface import Judge
from .judges.panel import JUDGES

__all__ = [
    "CAPTIONERS",
    "CIIC",
    "DICTIONARIES",
    "JUDGES",
    "LOSSES",
    "METRICS",
    "MODELS",
    "REWARDS",
    "Cache",
    "CacheSize",
    "Caption",
    "Captioner",
    "Checker",
    "Claim",
    "Config",
    "CrossAttention",
    "Decoder",
    "DictionaryTask",
    "Entries",
    "ITDLayer",
    "Judge",
    "Memory",
    "ModelConfig",
    "Option",
    "Packing",
    "Pass",
    "Reward",
    "RewardTask",
    "Scoring",
    "Tables",
    "Tally",
    "Tokens",
    "UFTEncoder",
    "UFTLayer",
    "ratio",
]
