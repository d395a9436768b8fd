"""Keeping a spreadsheet from running a cell of CSV."""

import re

# It runs a cell that starts so. Marks that are there already count, to undo it exactly.
FORMULA = "'*\\s*[-=+@\uff0b\uff0d\uff1d\uff20]"


def guard_cell(text: str) -> str:
    return "'" + text if re.match(FORMULA, text) else text


def unguard_cell(text: str) -> str:
    return text[1:] if text[:1] == "'" and re.match(FORMULA, text[1:]) else text
