"""All that a plug-in needs. docs/plugins.md says how to write one."""

from captioner.checkpoint import Checkpoint, Extra
from captioner.config import Config, ModelConfig
from captioner.data.images import CaptionedImage, captioned
from captioner.generation.decoding import ScoreProcessor
from captioner.generation.inference import Candidate, Ranker, SearchTask
from captioner.metrics.standard import Scoring
from captioner.metrics.tally import Tally, ratio
from captioner.modeling.cache import Cache, CacheSize
from captioner.modeling.decoder import Decoder, ITDLayer, Memory
from captioner.modeling.encoder import UFTEncoder, UFTLayer
from captioner.modeling.inputs import Tokens
from captioner.modeling.intervention import Entries
from captioner.modeling.layers import CrossAttention, KeyValues, SelfAttention
from captioner.modeling.model import CIIC, Tables
from captioner.modeling.packing import Packing
from captioner.registry import (
    DICTIONARIES,
    EXTRAS,
    HOOKS,
    LOSSES,
    METRICS,
    MODELS,
    PROCESSORS,
    RANKERS,
    READERS,
    REWARDS,
)
from captioner.training.dictionaries import DictionaryTask
from captioner.training.hooks import StageHook, StageTask
from captioner.training.own_losses import Pass
from captioner.training.reward import Reward, RewardTask

from .captioning.interface import Captioner, Option
from .captioning.opening import CAPTIONERS
from .cleaning.checking import Checker
from .cleaning.claims.reading import Claim
from .judges.examining import Caption
from .judges.interface import Judge
from .judges.panel import JUDGES

__all__ = [
    "CAPTIONERS",
    "CIIC",
    "DICTIONARIES",
    "EXTRAS",
    "HOOKS",
    "JUDGES",
    "LOSSES",
    "METRICS",
    "MODELS",
    "PROCESSORS",
    "RANKERS",
    "READERS",
    "REWARDS",
    "Cache",
    "CacheSize",
    "Candidate",
    "Caption",
    "CaptionedImage",
    "Captioner",
    "Checker",
    "Checkpoint",
    "Claim",
    "Config",
    "CrossAttention",
    "Decoder",
    "DictionaryTask",
    "Entries",
    "Extra",
    "ITDLayer",
    "Judge",
    "KeyValues",
    "Memory",
    "ModelConfig",
    "Option",
    "Packing",
    "Pass",
    "Ranker",
    "Reward",
    "RewardTask",
    "ScoreProcessor",
    "Scoring",
    "SearchTask",
    "SelfAttention",
    "StageHook",
    "StageTask",
    "Tables",
    "Tally",
    "Tokens",
    "UFTEncoder",
    "UFTLayer",
    "captioned",
    "ratio",
]
