"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not there."""

from .scoring import RULES, Chair, ObjectCheck

__all__ = ["RULES", "Chair", "ObjectCheck"]
