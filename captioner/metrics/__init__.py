"""Caption metrics, in Python and NumPy. Only METEOR and SPICE need Java, and none needs torch."""

from .chair import Chair
from .comparison import compare
from .evaluation import METRICS, Evaluation, evaluate

__all__ = ["METRICS", "Chair", "Evaluation", "compare", "evaluate"]
