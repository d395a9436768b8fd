"""The words for colours."""

from .words import word_set

BASIC = (
    "black",
    "white",
    "gray",
    "red",
    "orange",
    "brown",
    "yellow",
    "green",
    "blue",
    "purple",
    "pink",
)
# Each word's basic colour.
WORDS = {name: name for name in BASIC} | {"grey": "gray", "silver": "gray", "violet": "purple"}
WORDS |= {"beige": "brown", "tan": "brown", "gold": "yellow", "maroon": "red", "navy": "blue"}
SHADES = word_set("bright burnt dark deep light neon pale vibrant vivid")
