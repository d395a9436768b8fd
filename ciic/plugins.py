"""All that a plug-in needs. docs/plugins.md says how to write one."""

from captioner.config import Config, ModelConfig
from captioner.metrics.standard import Scoring
from captioner.metrics.tally import Tally, ratio
from captioner.modeling.cache import Cache, CacheSize
from captioner.modeling.decoder import Decoder, ITDLayer, Memory
from captioner.modeling.encoder import UFTEncoder, UFTLayer
from captioner.modeling.inputs import Tokens
from captioner.modeling.layers import CrossAttention
from captioner.modeling.model import CIIC, Tables
from captioner.modeling.packing import Packing
from captioner.registry import METRICS, MODELS, REWARDS
from captioner.training.reward import Reward, RewardTask

from .hallucination.checking import Caption, Checker

__all__ = [
    "CIIC",
    "METRICS",
    "MODELS",
    "REWARDS",
    "Cache",
    "CacheSize",
    "Caption",
    "Checker",
    "Config",
    "CrossAttention",
    "Decoder",
    "ITDLayer",
    "Memory",
    "ModelConfig",
    "Packing",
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
