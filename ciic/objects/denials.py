"""Whether a caption names an object only to say that it is not there."""

import re
from collections.abc import Mapping

_OWN_WORDS = """a an the any its his her their is are was were be has have and or nor but on in at
    of with to by near next under behind beside that which who while one longer more doubt from for
    as than over into only just there"""
# A word of the noun phrase itself: no grammar word, and no verb in -ing.
_WORD = rf"(?!(?:{'|'.join(_OWN_WORDS.split())}|\S+ing) )[^\W_]+ "
_NOT = r"(?:not|never|cannot|cant|(?:is|are|was|were|does|do|did|has|have)nt|\w+n t) "
_VERB = (
    r"(?:(?:appear|seem) to )?"
    r"(?:(?:be|see|show|contain|include|have|feature|depict|wearing|holding|carrying|using) )?"
)
_NO = (
    r"(?:(?:no|zero|0|neither|without|lacks|lacking) (?:(?:signs?|trace|evidence) of )?"
    rf"|(?:absence|devoid|empty|instead) of |{_NOT}{_VERB}(?=an? |any ))(?:an? |any )?"
)
# "No dogs, cats or birds", but not "no shirt and a dog".
_ITEM = rf"(?:{_WORD}){{1,3}}"
_DENIED = re.compile(
    rf"(?:^| ){_NO}(?:{_ITEM}(?P<comma>, ))*"
    rf"(?:{_ITEM}(?:, )?(?P<last>(?:or|nor) (?:an? |any )?|and ))?"
    rf"(?:{_WORD}){{0,2}}$"
)
_LIST_GOES_ON = re.compile(rf"(?:, {_ITEM})*(?:, )?(?:or|nor|and) ")
_NOT_THERE = re.compile(
    r"(?:(?:is|are) not|(?:is|are)n ?t) (?:present|visible|shown)|(?:is|are) absent"
)
# After a label, as in "Cars: 0". A bare "no" ends its line, or goes on to what it denies.
_ANSWER = re.compile(
    r"(?:(?:present|visible|count) )?(?:: (?:\n )*|(?:\n )+|(?=0 ))(?:there (?:is|are) )?"
    r"(?:(?:none|nothing|0|zero|n a|absent|no|no one|not(?= [apsv]))"
    r"(?: (?:is|are))?(?: (?:applicable|present|seen|shown|visible|detected|found|here))?"
    r"(?: in (?:the|this) \w+)? (?:[,.;!(\n]|$)|(?P<no>no ))"
)
_SIGNS = frozenset(["no", "not", "never", "cannot", "neither", "without", "lacks", "lacking", "t"])
_SIGNS |= {"absence", "absent", "devoid", "empty", "instead", "none", "nothing", "0", "zero", "n"}
_REACH = 16


def may_deny(words: list[str]) -> bool:
    return not _SIGNS.isdisjoint(words) or "nt " in " ".join(words)


def is_denied(words: list[str], start: int, end: int) -> bool:
    """For the mention `words[start:end]`, in words as `split_caption` gives them."""
    before = "".join(f"{word} " for word in words[max(0, start - _REACH) : start])
    after = "".join(f"{word} " for word in words[end : end + _REACH])
    if found := _DENIED.search(before):
        return bool(found["last"] or not found["comma"] or _LIST_GOES_ON.match(after))
    return bool(_NOT_THERE.match(after))


def is_answered_no(words: list[str], end: int, name: str, names: Mapping[int, str]) -> bool:
    """Whether the mention is a label such as "People: none". `names` are by mentions' starts."""
    if not (found := _ANSWER.match("".join(f"{word} " for word in words[end : end + _REACH]))):
        return False
    after = end + found[0].count(" ")
    # "Dogs: no dogs", but not "Dog: no collar".
    return not found["no"] or name in (names.get(after), names.get(after + 1))
