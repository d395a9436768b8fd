"""Small random chat models of the families that people will name as their judge."""

import json
import logging

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from ciic.cleaning.checking import Checker
from ciic.cleaning.claims.reading import Claim
from ciic.judges import looks, questions
from ciic.judges.examining import Caption
from ciic.judges.local_chat import LocalJudge
from ciic.pretrained.identity import stored_identity, weights_identity
from ciic.pretrained.image_to_text import AUTO_CLASS, ImageToText
from ciic.pretrained.loading import load_model
from ciic.views.photos import UnreadablePhoto
from tests.encoders import TOWER, require_parser, save_detector
from tests.simulated_device import DEVICE, simulated_gpu

MARKS = ["<pad>", "<eos>", "<bos>", "<unk>", "<image>", "<video>", "<img>", "</img>"]
WORDS = [*MARKS, "yes", "no", "is", "does", "there", "a", "big", "red", "dog", "cat", "answer:"]
CHAT = (
    "<bos> {% for p in messages[0].content %}{{ p.text or '<img><image></img>' }} {% endfor %}"
    "Answer:"
)
TEXT = TOWER | {"vocab_size": 64, "num_key_value_heads": 1, "initializer_range": 0.3}
TEXT |= {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
QWEN = {"image_token_id": 4, "video_token_id": 5, "vision_start_token_id": 6}
QWEN |= {"vision_end_token_id": 7}
ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 2, 2]}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 24, "initializer_range": 0.3}


def qwen_2_5(tokenizer):
    text = TEXT | {"rope_parameters": ROPE}
    vision = QWEN_VISION | {"fullatt_block_indexes": [0]}
    config = tf.Qwen2_5_VLConfig(
        text_config=text, vision_config=vision, tie_word_embeddings=True, **QWEN
    )
    photos = tf.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 3584**2})
    videos = tf.Qwen2VLVideoProcessor()
    return config, tf.Qwen2_5_VLProcessor(photos, tokenizer, videos, chat_template=CHAT)


def qwen_3_5(tokenizer):
    text = TEXT | {"rope_parameters": ROPE | {"partial_rotary_factor": 1.0}, "head_dim": 12}
    text |= {"layer_types": ["linear_attention", "linear_attention", "full_attention"]}
    text |= {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
    text |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
    config = tf.Qwen3_5Config(text_config=text, vision_config=QWEN_VISION, **QWEN)
    photos, videos = tf.Qwen2VLImageProcessor(patch_size=16), tf.Qwen3VLVideoProcessor()
    return config, tf.Qwen3VLProcessor(photos, tokenizer, videos, chat_template=CHAT)


def lfm_2(tokenizer):
    text = TEXT | {"layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 8}
    config = tf.Lfm2VlConfig(
        text_config=text, vision_config=dict(TOWER), image_token_id=4, projector_hidden_size=16
    )
    return config, tf.Lfm2VlProcessor(tf.Lfm2VlImageProcessor(), tokenizer, chat_template=CHAT)


def llama_3_2(tokenizer):
    vision = TOWER | {"image_size": 28, "patch_size": 14, "attention_heads": 2}
    vision |= {"num_global_layers": 1, "intermediate_layers_indices": [0], "vision_output_dim": 48}
    text = TEXT | {"cross_attention_layers": [1]}
    config = tf.MllamaConfig(vision_config=vision, text_config=text, image_token_index=4)
    photos = tf.MllamaImageProcessor(size={"height": 28, "width": 28})
    return config, tf.MllamaProcessor(photos, tokenizer, chat_template=CHAT)


def save_judge(folder, family, dtype=torch.float32):
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>"))
    words.normalizer = normalizers.Lowercase()
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    marks = {"image_token": "<image>", "video_token": "<video>"}
    marks |= {"image_start_token": "<img>", "image_end_token": "</img>"}
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=words, **special, extra_special_tokens=marks
    )
    config, processor = family(tokenizer)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():
        # Llama's photos pass through gates that start shut.
        if name.endswith(("attn_gate", "mlp_gate")):
            weight.data.fill_(1)
    model.to(dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    """In float32, and a random model's answers count."""
    for module in ("judges.local_chat", "pretrained.image_to_text"):
        monkeypatch.setattr(f"ciic.{module}.dtype_for", lambda *_: torch.float32)
    monkeypatch.setattr(questions, "_LEAST_ANSWERED", 0)


def photos(*sizes):
    noise = np.random.default_rng(0)
    return [Image.fromarray(noise.integers(256, size=(h, w, 3), dtype=np.uint8)) for w, h in sizes]


def claims(*nouns):
    return [Claim("object", noun, (), noun, noun) for noun in nouns]


@torch.no_grad()
def afresh(judge, photo, claim):
    """By the model's own processor, and the whole model."""
    inputs = judge.model.inputs([photo], questions.question_for(claim).text)
    chances = judge.model.network(**inputs).logits[0, -1].softmax(0)
    return float(
        chances[WORDS.index("yes")] / chances[[WORDS.index(w) for w in ("yes", "no")]].sum()
    )


@pytest.mark.parametrize("family", [qwen_2_5, qwen_3_5, lfm_2, llama_3_2])
def test_many_photos_at_once_get_what_each_question_gets_afresh(tmp_path, family, caplog):
    judge = LocalJudge(save_judge(tmp_path, family), "cpu")
    # Two have as many tokens, in other rows and columns.
    shown = photos((112, 56), (56, 112), (112, 56), (200, 130))
    asked = [claims("dog", "big red cat", "cat"), claims("cat"), claims("red dog"), claims("dog")]
    with caplog.at_level(logging.WARNING):
        judge.ready()
    assert ("asked afresh" in caplog.text) == (family is llama_3_2)
    found = judge.judge_all(list(map(judge.shrink, shown)), asked)
    expected = [[afresh(judge, p, c) for c in own] for p, own in zip(shown, asked, strict=True)]
    assert np.concatenate(found) == pytest.approx(np.concatenate(expected), abs=1e-4)
    assert np.ptp(np.concatenate(found)) > 0.02


@pytest.mark.parametrize("family", [qwen_2_5, lfm_2, llama_3_2])
def test_a_batch_from_threads_is_the_processors_own(tmp_path, family):
    model = ImageToText(save_judge(tmp_path, family), "cpu")
    for sizes in ([(112, 56), (56, 112)], [(112, 56), (200, 130)], [(112, 56)] * 2):
        found, expected = (
            make(photos(*sizes), "a dog") for make in (model.inputs, model.processed)
        )
        torch.testing.assert_close(dict(found), dict(expected))


def test_a_short_cut_that_is_wrong_is_not_taken(tmp_path, monkeypatch):
    logits = looks.SharedLook.logits

    def of_the_first_photo(look, rows):
        return logits(look, [row._replace(photo=0) for row in rows])

    monkeypatch.setattr(looks.SharedLook, "logits", of_the_first_photo)
    assert LocalJudge(save_judge(tmp_path, qwen_2_5), "cpu")._look is looks.FreshLook


def test_a_phones_photo_is_scaled_down(tmp_path):
    judge, photo = LocalJudge(save_judge(tmp_path, qwen_2_5), "cpu"), Image.new("RGB", (4032, 3024))
    assert 900 < judge.shrink(photo).start < 1100
    assert photo.size == (4032, 3024)
    with pytest.raises(UnreadablePhoto, match="aspect ratio"):
        judge.shrink(Image.new("RGB", (900, 2)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize(("free_bytes", "passes"), [(2**36, 2), (2**25, 8 + 8)])
def test_a_gpu_takes_as_many_photos_as_fit(tmp_path, free_bytes, passes):
    folder, shown, calls = save_judge(tmp_path, qwen_2_5), photos(*[(112, 56)] * 8), []
    asked, alone = [claims("dog", "big red cat")] * 8, LocalJudge(folder, "cpu")
    with simulated_gpu(free_bytes=free_bytes):
        (judge := LocalJudge(folder, str(DEVICE))).ready()
        judge.model.network.register_forward_hook(lambda *_: calls.append(1))
        found = judge.judge_all(list(map(judge.shrink, shown)), asked)
    assert len(calls) == passes
    assert np.array(found) == pytest.approx(np.array(list(map(alone, shown, asked))), abs=1e-4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_on_a_gpu_64_photos_take_a_few_passes_and_a_bad_one_spoils_no_other(tmp_path):
    require_parser()
    files = [tmp_path / f"{number}.png" for number in range(63)]
    for file, photo in zip(files, photos(*[(80, 60)] * 63), strict=True):
        photo.save(file)
    (broken := tmp_path / "broken.png").write_text("no photo")
    texts = ["A dog.", "A big red dog sits by two cats on a sofa.", "There is a cat."]
    captions = [Caption(file, texts[k % 3]) for k, file in enumerate([broken, *files])]
    options = {
        "detector": save_detector(tmp_path / "owl"),
        "judge": save_judge(tmp_path / "j", lfm_2),
    }
    calls = []
    with simulated_gpu(free_bytes=2**36):
        (checker := Checker(**options, device=str(DEVICE))).panel.judge.ready()
        checker.panel.judge.model.network.register_forward_hook(lambda *_: calls.append(1))
        first, *others = checker(captions)
    assert (len(calls) <= 4, "broken.png: not a photo" in first["error"]) == (True, True)
    assert [len(record["objects"]) for record in others] == [3, 1, 1] * 21


@pytest.mark.parametrize("family", [qwen_2_5, qwen_3_5, lfm_2, llama_3_2])
def test_a_judge_is_known_as_it_was_when_it_was_loaded_whole(tmp_path, family):
    judge = LocalJudge(save_judge(tmp_path, family, torch.bfloat16), "cpu")
    assert judge.weights == weights_identity(load_model(judge.files, AUTO_CLASS))


def test_a_question_without_an_answer_spoils_only_its_own_caption(tmp_path, monkeypatch):
    require_parser()
    photos((80, 60))[0].save(file := tmp_path / "a.png")
    odds = questions.Question.odds

    def none_for_cats(question, chances, *more):
        monkeypatch.setattr(questions, "_LEAST_ANSWERED", 2 * ("cat" in question.text))
        return odds(question, chances, *more)

    monkeypatch.setattr(questions.Question, "odds", none_for_cats)
    checker = Checker(save_detector(tmp_path / "owl"), judge=save_judge(tmp_path / "j", lfm_2))
    for _ in ("new", "from the cache"):
        cat, dog = checker([Caption(file, "A cat."), Caption(file, "A dog.")])
        assert ("gave no verdict" in cat["error"], dog["objects"][0]["class"]) == (True, "dog")


def test_hashing_keeps_no_weights(tmp_path, monkeypatch):
    files, loaded = LocalJudge(save_judge(tmp_path, qwen_2_5), "cpu").files, []
    monkeypatch.setattr(
        "ciic.pretrained.identity.load_model", lambda *a: loaded.append(load_model(*a)) or loaded[0]
    )
    stored_identity(files, AUTO_CLASS)
    assert len({weight.untyped_storage().data_ptr() for weight in loaded[0].parameters()}) == 1


def test_a_quantised_judge_is_known_by_its_files(tmp_path):
    found = []
    for name, family in (("one", qwen_2_5), ("copy", qwen_2_5), ("other", lfm_2)):
        save_judge(tmp_path / name, family)
        config = json.loads((path := tmp_path / name / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "bitsandbytes", "load_in_4bit": True}
        path.write_text(json.dumps(config))
        found.append(LocalJudge(str(path.parent), "cpu").weights)
    assert found[0] == found[1] != found[2]
