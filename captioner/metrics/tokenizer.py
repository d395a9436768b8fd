"""Captions to the tokens that pycocoevalcap scores, without Java.

That is the Stanford PTB tokenizer of CoreNLP 3.4.1, in lower case and without punctuation. It
takes the longest token at each place, and so does this; docs/evaluation.md lists the differences.
"""

import re
import unicodedata

from .scripts import plain_punctuation

NAME = "ptb"


def _either(words: str) -> str:
    return "(?:" + "|".join(sorted(map(re.escape, words.split()), key=len, reverse=True)) + ")"


# Abbreviations keep their period. The first kind is also cut from a letter that follows it.
_CLOSING = """al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak
    dec ed.d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich
    minn mo mon mont neb nev nov oct okla penn ph.d plc pte pty rd rt sep sept seq sq sr sys tel
    tenn thu thurs tue tues univ va vt wed wis wisc wyo"""
OPENING = """adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept
    det dr drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mfg mlle mme mr mrs ms
    msgr mt mtg natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts
    treas vs wm"""
_IF_CAPITAL = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"
_IF_NUMBERED = "art ca fig figs no nos op pp prop"
# After an initial, these show that its period ends a sentence.
_STARTERS = """A About According Additionally After An As At But Earlier He Her Here However If In
    It Last Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then
    There These They This We What When While Yet You"""
_FUSED = {"cannot": 3, "gimme": 3, "gonna": 3, "gotta": 3, "lemme": 3, "wanna": 3}

# Patterns see any letter or mark outside ASCII as this one, which keeps them small.
_OTHER_LETTER = "\xe9"
_LETTER = f"[a-z{_OTHER_LETTER}]"
_ALNUM = rf"[a-z{_OTHER_LETTER}\d]"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_QUOTE = "'"
_ANY_QUOTE = "['`]"
_CLITIC = rf"{_QUOTE}(?:[smd]|re|ve|ll)"
_ELIDED = rf"(?:[dlo]{_ANY_QUOTE}(?={_ALNUM}{{2}}))?{_ALNUM}+"
_COMPOUND = rf"{_ELIDED}(?:[-_]{_ELIDED})*"
_DOTTED = r"[a-z0-9][a-z0-9.,]{0,64}(?:-(?:(?:[a-z]\.){2,}|[a-z0-9]+))+"
_SLASH_PART = r"[a-z0-9]+(?:-[a-z]+){0,2}"
_TAG_NAME = r"[a-z][\w:.-]*"

# Group 1 is the token, and what follows it is context, which counts towards a match's length.
_SHAPES = (
    # Words, and the clitics that leave them.
    rf"({_WORD})(?:{_CLITIC})?",
    rf"([a-z]*[a-mo-z])n{_ANY_QUOTE}t",
    rf"((?:{_WORD})\.)[,;:]",
    rf"({_COMPOUND}(?:\.(?=[,;:]))?)",
    rf"({_DOTTED}(?:\.(?=[,;:]))?)",
    rf"({_SLASH_PART}(?:/{_SLASH_PART}){{1,2}})",
    r"((?-i:[A-Z]+(?:[&+][A-Z]+)+(?:\.(?=[,;:]))?|[A-Z]+\$)|anti-|pro-|c\+\+|[cf]#)",
    # Apostrophes.
    rf"({_CLITIC}|n{_ANY_QUOTE}t)[^a-z]",
    rf"({_QUOTE}(?:n{_QUOTE}?|em|till?|cause|[2-9]0s|\d\d(?= )))",
    r"('t)(?:is|was)",
    rf"((?-i:[A-HJ-XZn]){_ANY_QUOTE}{_LETTER}{{2,}})",
    rf"({_LETTER}+[aeiouy]{_ANY_QUOTE}(?-i:[aeiouA-Z]){_LETTER}*)",
    rf"((?:[djl]|ol|dunkin|somethin){_QUOTE}|y{_QUOTE}(?={_LETTER}))",
    "(" + _either("c'est c'mon cap'n cont'd e'er ev'ry li'l nat'l nor'easter o'o s'mores") + ")",
    r"(')[a-z]\S",
    # Abbreviations.
    rf"((?:{_either(_CLOSING)}|(?-i:(?=[A-Z])){_either(_IF_CAPITAL)})\.)..",
    rf"({_either(OPENING)}\.|(?:[a-z]\.)+)",
    rf"({_either(_IF_NUMBERED)}\.) ?\d",
    rf"([a-z])\. +(?-i:(?=[A-Z])){_either(_STARTERS)} ",
    # Numbers. A mixed fraction or a telephone number is one token, spaces and all.
    r"([-+]?(?:\d*(?:[.,:]\d+)+|\d+))",
    r"((?:\d{1,4}[- ])?\d{1,4}/\d{1,4})",
    r"(\d{1,2}[-/]\d{1,2}[-/]\d{2,4})",
    r"((?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ]){1,2})\d{3,4}[- ]?\d{3,5})",
    # Tags such as <unk>, addresses, file names and faces.
    rf"(<(?:{_TAG_NAME}(?: {_TAG_NAME})* ?/?|/{_TAG_NAME}) ?>)",
    r"""(https?://[^ "<>|(){}]+[^ "<>|(){}.!?,-])""",
    r"""(www\.(?:[^ "<>|(){}.!?,]+\.)+[a-z]{2,4}(?:/[^ "<>|()]+[^ "<>|(){}.!?,-])?)""",
    r"""((?-i:[a-z]+\.)+(?:com|net|org|edu)/[^ "<>|()]+[^ "<>|(){}.!?,-])""",
    r"""([a-z0-9][^ "<>|(){}@]{0,64}@[^ "<>|(){}.]+(?:\.[^ "<>|(){}.]+)*)""",
    rf"((?:{_ALNUM}+\.){{1,8}}(?:bmp|gif|jpe?g|png|pdf|txt))[ .?!,]",
    rf"(@[a-z_][a-z_0-9]*|#{_LETTER}+|&#\d+;|-[lr][rsc]b-)",
    r"(?-i:([<>]?[:;=][-o*']?[][()DPdpO\\{@|]))[^a-z0-9]",
    r"([-^x=~<>']_[-^x=~<>'])",
    # Punctuation.
    r"([?!]+|-+|\*+|_+|@+|#+|<<|>>|\.{3,5}|''|\S)",
)
_PATTERNS = [re.compile(shape, re.IGNORECASE) for shape in _SHAPES]

_ENTITIES = {"&amp;": "&", "&apos;": "'", "&quot;": '"', "&nbsp;": " ", "&lt;": "<", "&gt;": ">"}
_ENTITY = re.compile("|".join(_ENTITIES))
# pycocoevalcap means to drop brackets, but lower-cases their names first, so they count as words.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_RENAMED = _BRACKETS | {"€": "$", "¤": "$", "£": "#", "¢": "cents"}
_RENAMED |= {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_INSIDE = str.maketrans({" ": "\xa0", "(": "-lrb-", ")": "-rrb-"})
_DROPPED = re.compile(
    r"""\.+|-{1,4}|''|[?!,:;'"`]"""
    # Control characters, zero-width ones, and emoji.
    r"|[\x00-\x1f\x7f-\x9f\u200b-\u200f\u2060-\u206f\ud800-\uf8ff\ufe00-\ufe0f\ufeff\ufffd]"
    r"|[\U0001f000-\U0001faff]"
)
_LETTERS_ONLY = re.compile(r"[A-Za-z ,]*\.?")
_PLAIN_WORDS = re.compile(r"(?:[A-Za-z]*+ )*")
_MAY_KEEP_PERIOD = set(f"{_CLOSING} {OPENING} {_IF_CAPITAL}".lower().split())


def tokenize(caption: str) -> list[str]:
    """The caption's tokens. Any line break is a space."""
    if _LETTERS_ONLY.fullmatch(caption):
        words = caption.lower().replace(",", " ").rstrip(".").split()
        last = words[-1] if words else ""
        if len(last) > 1 and last not in _MAY_KEEP_PERIOD and _FUSED.keys().isdisjoint(words):
            return words
    return _scan(caption)


def _scan(caption: str) -> list[str]:
    plain = _ENTITY.sub(lambda found: _ENTITIES[found[0]], caption).replace("\xad", "")
    plain = plain_punctuation(unicodedata.normalize("NFC", plain))
    text = re.sub(r"\s", " ", plain.strip()) + " "
    end, tokens = len(text), []
    # The jar peeks into the next caption. A score should not depend on the order of captions, so
    # this one's own first word stands in for that.
    text += text.partition(" ")[0].replace(".", "") + " "
    shape = text if text.isascii() else "".join(map(_shape, text))
    place = 0
    while place < end:
        if (run := _PLAIN_WORDS.match(text, place, end)) and run[0]:
            tokens += run[0].lower().split()
            place = run.end()
            continue
        matches = (pattern.match(shape, place) for pattern in _PATTERNS)
        longest = max(filter(None, matches), key=re.Match.end)
        token = text[place : min(longest.end(1), end - 1)]
        place += len(token)
        if not _DROPPED.fullmatch(token := token.lower()):
            tokens.append(_RENAMED.get(token) or token.translate(_INSIDE))
    return [part for token in tokens for part in _unfuse(token)]


def _shape(char: str) -> str:
    # The emoji variation selectors are marks too, but belong to no word.
    is_letter = unicodedata.category(char)[0] in "LM" and not "\ufe00" <= char <= "\ufe0f"
    return _OTHER_LETTER if is_letter and not char.isascii() else char


def _unfuse(token: str) -> tuple[str, ...]:
    cut = _FUSED.get(token)
    return (token[:cut], token[cut:]) if cut else (token,)
