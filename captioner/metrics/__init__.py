"""Caption metrics, in Python and NumPy. Only METEOR and SPICE need Java, and none needs torch."""

from .chair import Chair
from .evaluation import Evaluation, evaluate

__all__ = ["Chair", "Evaluation", "evaluate"]
