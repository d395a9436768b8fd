"""Caption metrics, in Python and NumPy: no Java and no torch."""

from .evaluation import METRICS, Evaluation, evaluate

__all__ = ["METRICS", "Evaluation", "evaluate"]
