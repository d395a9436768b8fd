"""Telling a chat model's refusal from its answer."""

import re

_REFUSAL = re.compile(
    r"(?i)\W*(?:i'm sorry\b|i am sorry\b|i apologi[sz]e\b|as an ai\b"
    r"|please (?:provide|upload|share|attach)"
    r"|(?:it (?:seems|looks) (?:like |that )?)?(?:there is |there's )?"
    r"no (?:image|photo|picture) (?:is |was )?(?:attached|provided)"
    r"|(?:(?:sorry|unfortunately)\W+)*(?:but )?"
    r"i(?: can't| can ?not| won't| will not| don't| do not|(?:'m| am) (?:un|not )able to) "
    r"(?:help|assist|answer|respond|comply|fulfil|describe|caption|provide|generate|create|process"
    r"|analy[sz]e|identify|view|do that|have the ability|see (?:an|any|the) (?:image|photo|pic)))"
)
# A model that will not name people often describes the photo all the same.
_DESCRIBES = re.compile(
    r"(?i)(?:\bbut|\bhowever,?|\bthough|[.;]) (?:i can (?:say|tell you) (?:that )?)?"
    r"(?:(?:it|this|(?:the|this) (?:image|photo|picture)) "
    r"(?:shows|depicts|features|appears to show)"
    r"|i (?:can )?see (?:a|an|two|three|several)\b)"
)


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.match(text.replace("\u2019", "'"))) and not _DESCRIBES.search(text)
