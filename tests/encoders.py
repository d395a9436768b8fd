"""Small encoders with random weights, saved as their libraries save them, and real ones."""

import string

import huggingface_hub
import torch
import transformers as tf

from captioner.errors import InputError
from tests.lacking import lacking

SIGLIP, DINOV2 = "google/siglip-base-patch16-224", "facebook/dinov2-small"
JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
OWL, SMOLVLM = "google/owlvit-base-patch32", "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZES = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
TOWER = SIZES | {"intermediate_size": 16}
VISION = TOWER | {"image_size": 64, "patch_size": 16}
TWO_TOWERS = {"vision_config": VISION, "text_config": TOWER | {"vocab_size": 8}}
SQUARE, SHORTEST = {"height": 64, "width": 64}, {"shortest_edge": 64}
OWN = {"image_mean": [0.3, 0.4, 0.6], "image_std": [0.2, 0.5, 0.3]}

KINDS = {
    "siglip": lambda: (
        tf.SiglipModel(tf.SiglipConfig(**TWO_TOWERS)),
        tf.SiglipImageProcessor(size=SQUARE),
    ),
    "clip": lambda: (
        tf.CLIPModel(tf.CLIPConfig(**TWO_TOWERS)),
        tf.CLIPImageProcessor(size=SHORTEST, crop_size=SQUARE),
    ),
    "vit": lambda: (
        tf.ViTForImageClassification(tf.ViTConfig(**VISION)),
        tf.ViTImageProcessor(size=SQUARE, **OWN),
    ),
    "registers": lambda: (
        tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**VISION)),
        tf.BitImageProcessor(size=SHORTEST, crop_size=SQUARE, **OWN),
    ),
    "convnext": lambda: (
        tf.ConvNextModel(tf.ConvNextConfig(num_stages=3, hidden_sizes=[8, 8, 24], depths=[1] * 3)),
        tf.ConvNextImageProcessor(size=SHORTEST, crop_pct=1.0),
    ),
}


def save_encoder(folder, kind="siglip", seed=0):
    torch.manual_seed(seed)
    model, processor = KINDS[kind]()
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def letter_tokenizer():
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    return tf.CLIPTokenizer(
        {token: k for k, token in enumerate(tokens)}, [], pad_token="!", model_max_length=32
    )


def save_detector(folder, kind="OwlViT"):
    """Or with "CLIP", an image-text model."""
    torch.manual_seed(0)
    text = TOWER | {
        "vocab_size": 55,
        "max_position_embeddings": 32,
        "bos_token_id": 53,
        "eos_token_id": 54,
    }
    config = getattr(tf, f"{kind}Config")(vision_config=VISION, text_config=text, projection_dim=24)
    model = getattr(tf, "CLIPModel" if kind == "CLIP" else f"{kind}ForObjectDetection")(config)
    if kind != "CLIP":
        # At random, its logits are so large that every score is 0 or 1.
        model.class_head.logit_scale.weight.data.zero_()
        model.class_head.logit_shift.weight.data.zero_()
    model.save_pretrained(folder)
    sizes = {"size": SHORTEST, "crop_size": SQUARE} if kind == "CLIP" else {"size": SQUARE}
    photos = getattr(tf, f"{kind}ImageProcessor")(**sizes)
    getattr(tf, f"{kind}Processor")(photos, letter_tokenizer()).save_pretrained(folder)
    return str(folder)


def require_download(name):
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except OSError as error:
        lacking(f"{name} cannot be downloaded: {error}")


def require_parser():
    from ciic.cleaning.claims.parser import parse

    try:
        list(parse([]))
    except InputError as error:
        lacking(str(error))
