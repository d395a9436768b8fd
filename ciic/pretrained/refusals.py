"""Telling a chat model's refusal from its answer."""

import re

_REFUSAL = re.compile(
    r"(?i)\W*(?:(?:i'm sorry|i am sorry|sorry|i apologi[sz]e|unfortunately|as an ai\b[^,.]*)\W+)*"
    r"(?:but )?i(?: can't| can ?not| won't| will not| don't| do not|(?:'m| am) (?:un|not )able to) "
    r"(?:help|assist|comply|fulfil|describe|caption|provide|generate|create|process|analy[sz]e"
    r"|identify|view|do that|have the ability|see (?:an|any|the) (?:image|photo|picture))"
)


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.match(text.replace("\u2019", "'")))
