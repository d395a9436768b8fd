"""spaCy's small English parser. PyPI does not have its model, so it comes from conda-forge."""

import functools
import importlib.util
import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.writing import atomic_write

from ...downloads.transfer import DownloadError, fetch
from ...objects.nouns import noun_forms
from ...objects.words import word_set

logger = logging.getLogger(__name__)

# spaCy's Doc, Span and Token.
Doc: TypeAlias = Any
Sentence: TypeAlias = Any
Token: TypeAlias = Any

# These are whole without a phrase after them.
LONE_VERBS = word_set("""cook dance drink eat fly graze jump laugh park play pose relax rest ride
    run see sit skate ski sleep smile stand surf swim travel wait walk work""")
_GROUPS = word_set("couple family group pair")
_IN_A_NAME = ("ADJ", "NOUN", "PROPN", "NUM")
_NAME, _VERSION = "en_core_web_sm", "3.8.0"
_PACKAGE = f"spacy-model-{_NAME}-{_VERSION}-pyhd8ed1ab_0.conda"
_CHECKSUM = "sha256:27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121"


def parse(texts: Iterable[str]) -> Iterator[Doc]:
    """A sentence ends only after its mark, and never inside a quotation."""
    parser = _parser()

    def prepared(doc: Doc) -> Doc:
        quotes = 0
        for before, token in itertools.pairwise(doc):
            quotes += before.text in '"\u201c\u201d'
            is_after_mark = before.text[-1] in ".!?\"'\u201d \t" and not token.is_space
            if not is_after_mark or (quotes % 2 and doc[0].text != '"'):
                token.is_sent_start = False
            elif before.text in ".!?" and before.whitespace_ and token.text[0].isupper():
                token.is_sent_start = True
        return doc

    for doc in parser.pipe((prepared(parser.make_doc(text)) for text in texts), batch_size=32):
        # Captions are short, and it often takes their verb for a noun. It cannot mistake "sits".
        if verbs := {t.i: t.lemma for each in doc.sents for t in _missed_verb(each)}:
            words = [
                ("sits" if t.lower_[-1] == "s" else "sit") if t.i in verbs else t.text for t in doc
            ]
            plain = parser(
                prepared(type(doc)(doc.vocab, words, [bool(t.whitespace_) for t in doc]))
            )
            columns = ["TAG", "POS", "LEMMA", "HEAD", "DEP"]
            doc = parser.make_doc(doc.text).from_array(columns, plain.to_array(columns))
            for place, lemma in verbs.items():
                doc[place].lemma = lemma
        yield _with_whole_lists(doc)


def _with_whole_lists(doc: Doc) -> Doc:
    """It often takes "a mug" for something apart from the list in "a mug, a knife and a fork"."""
    for token in reversed(doc):
        if (earlier := _earlier_item(token)) is not None:
            _join(earlier, token)
    for token in doc:
        # It may take the last noun of a caption without a verb for its verb.
        subject = next((t for t in token.lefts if t.dep_ == "nsubj"), None)
        if (
            token.dep_ == "ROOT"
            and token.pos_ == "NOUN"
            and subject
            and subject.right_edge.dep_ == "cc"
        ):
            before = subject.right_edge.head
            subject.head, subject.dep_ = subject, "ROOT"
            token.head, token.dep_ = before, "conj"
    return doc


def _earlier_item(noun: Token) -> Token | None:
    """The noun before the comma, if this one goes on with a list that began there."""
    start, doc = noun.left_edge.i, noun.doc
    is_listed = bool(noun.conjuncts) or (noun.dep_ == "appos" and noun.head.dep_ == "conj")
    if not is_listed or noun.dep_ not in ("appos", "nsubj") or start < 2:
        return None
    earlier = noun.head if noun.dep_ == "appos" else doc[start - 2]
    if noun.dep_ == "nsubj" and (
        doc[start - 1].text != "," or earlier.dep_ not in ("nsubj", "ROOT")
    ):
        return None
    # "Two people, a man and a woman" and "a pair, a man and a woman" are no lists.
    is_one = earlier.tag_ in ("NN", "NNP") and earlier.lower_ not in _GROUPS
    return earlier if is_one or earlier.dep_ == "conj" else None


def _join(earlier: Token, noun: Token) -> None:
    verb = noun.head
    if noun.dep_ == "nsubj" and earlier.dep_ == "ROOT":
        if verb.head != earlier:
            return
        verb.head, verb.dep_ = verb, "ROOT"
        earlier.head, earlier.dep_ = verb, "nsubj"
    noun.head, noun.dep_ = earlier, "conj"


def _missed_verb(sentence: Sentence) -> list[Token]:
    """As in "a narwhal swims", where "a" shows that it is no plural, or in "two mugs lie"."""
    if any(token.tag_ in ("VBZ", "VBP", "VBD") for token in sentence):
        return []
    for token in sentence[1:]:
        if token.pos_ == "NOUN" and token.nbor(-1).tag_ not in (
            "DT",
            "IN",
            "CD",
            "PRP$",
            "POS",
            "VBG",
        ):
            opener = (
                t
                for t in reversed(sentence.doc[sentence.start : token.i])
                if t.pos_ not in _IN_A_NAME
            )
            is_one = next(opener, token).lower_ in ("a", "an") and token.nbor(-1).lower_ not in (
                "few",
                "couple",
                "dozen",
            )
            is_verb = (
                token.lemma_ in LONE_VERBS | {"hang", "lean", "lie"}
                and token.lemma_ not in noun_forms()
            )
            if (is_one and token.tag_ == "NNS" and token.dep_ == "ROOT") or (
                is_verb and token.nbor(-1).pos_ == "NOUN"
            ):
                return [token]
    return []


@functools.cache
def _parser() -> Any:
    import spacy

    is_installed = importlib.util.find_spec(_NAME) is not None
    return spacy.load(_NAME if is_installed else _fetched(), exclude=["ner"])


def _fetched() -> Path:
    import rattler
    from rattler.package_streaming import extract

    if (folder := cache_folder("parser") / f"{_NAME}-{_VERSION}").is_dir():
        return folder
    logger.info("Downloading spaCy's English parser, once.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        address = f"{rattler.Channel('conda-forge').base_url}noarch/{_PACKAGE}"
        try:
            fetch(address, package := Path(scratch, _PACKAGE), _CHECKSUM)
        except DownloadError as error:
            raise InputError(
                f"The English parser cannot be downloaded: {error} Without a network, install "
                f"spaCy's {_NAME}, or copy {folder} from another machine."
            ) from error
        extract(package, Path(scratch, "unpacked"))
        if not folder.is_dir():
            with atomic_write(folder, shared=True) as partial:
                next(Path(scratch).rglob(f"{_NAME}/{folder.name}")).rename(partial)
    return folder
