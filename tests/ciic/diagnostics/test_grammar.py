import pytest

from captioner.metrics import evaluate

BROKEN = """a cat on top of a green; a clock on a tall buildings; a man holding a umbrella
a group of giraffe standing in a field; two zebra in a field; a dog next to a black and white
an red bus; a street signs on a pole; a man sitting on; a women with a kite"""
WHOLE = """the light is green; a man skis down a hill; an orange on a table; a uniform on a bed
a group of sheep in a field; two stop signs on a pole; a man with a hat on; an hour glass
a plane flies over a city; a pair of scissors; two giraffe statues"""


@pytest.mark.parametrize(("captions", "rate"), [(BROKEN, 100), (WHOLE, 0)])
def test_broken_sentences(captions, rate):
    for caption in captions.replace("\n", "; ").split("; "):
        found = evaluate({"1": caption}, {"1": ["a photo"]}, ["bleu"])
        assert found.diagnostics["BrokenSentences"] == rate, caption
