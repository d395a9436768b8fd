"""Caption a split with SmolVLM, with and without `ciic.EvidenceCheck`. Score with `ciic compare`.

python benchmarks/prevention.py DATA --split val --strength 0 --out plain.json
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from tqdm import tqdm

from captioner.data.annotations import read_splits
from captioner.data.results import write_results
from captioner.storage.cache import cache_folder
from ciic.captioning.foreign import ForeignCaptioner
from ciic.hallucination.prevention import ENOUGH, STRENGTH, EvidenceCheck
from ciic.views.extraction import batched
from ciic.views.photos import load_photo

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def main(args: argparse.Namespace) -> None:
    captioner, results = ForeignCaptioner(MODEL, args.prompt), dict[str, str]()
    model, device = captioner.model, captioner.frozen.device

    def inputs(path: Path) -> dict[str, torch.Tensor]:
        photo = Image.fromarray(load_photo(path))
        return dict(
            captioner.processor(text=captioner.prompt, images=[photo], return_tensors="pt").to(
                device
            )
        )

    def encoded(path: Path) -> torch.Tensor:
        """Kept on disk, as the vision tower is most of the work."""
        if not (kept := cache_folder("smolvlm") / f"{path.name}.pt").exists():
            given = inputs(path)
            found = model.model.get_image_features(
                given["pixel_values"], given["pixel_attention_mask"], return_dict=True
            )
            kept.parent.mkdir(parents=True, exist_ok=True)
            torch.save(found.pooler_output.float().clone(), kept)
        tokens: torch.Tensor = torch.load(kept, device, weights_only=True)
        return tokens

    images = read_splits(args.data / "karpathy.json")[args.split]
    for batch in batched(tqdm(images, unit="photo"), 50):
        paths = [args.data / "images" / image.file for image in batch]
        ids, checks = inputs(paths[0])["input_ids"].expand(len(paths), -1), []
        if args.strength:
            checks = [
                EvidenceCheck(
                    captioner.tokenizer, paths, strength=args.strength, enough=args.enough
                )
            ]
        with captioner.frozen.running():
            said = model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                image_hidden_states=torch.cat(list(map(encoded, paths))),
                max_new_tokens=args.tokens,
                do_sample=False,
                logits_processor=checks,
            )
        captions = captioner.tokenizer.batch_decode(
            said[:, ids.shape[1] :], skip_special_tokens=True
        )
        results |= {image.id: text.strip() for image, text in zip(batch, captions, strict=True)}
    write_results(args.out, results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for `make starter`")
    parser.add_argument("--split", choices=("val", "test"), required=True)
    parser.add_argument("--prompt", default="Describe this image in detail.")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--strength", type=float, default=STRENGTH)
    parser.add_argument("--enough", type=float, default=ENOUGH)
    parser.add_argument("--out", type=Path, required=True)
    main(parser.parse_args())
