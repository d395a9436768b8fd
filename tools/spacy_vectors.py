"""Write a spaCy model's word vectors in GloVe's text format, for `data.glove`.

python tools/spacy_vectors.py en_core_web_lg vectors.txt
"""

import sys
from pathlib import Path

import spacy


def main(model: str, out: str) -> None:
    vocabulary = spacy.load(model, enable=[]).vocab
    vectors = vocabulary.vectors
    if not vectors.n_keys:
        sys.exit(f"{model}: has no word vectors. Take a model whose name ends in _md or _lg.")
    with Path(out).open("w", encoding="utf-8") as file:
        for key, row in vectors.key2row.items():
            word = vocabulary.strings[key]
            # The captioner's words are in lower case.
            if word == word.lower() and word.split() == [word]:
                print(word, *(f"{value:.5g}" for value in vectors.data[row].tolist()), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
