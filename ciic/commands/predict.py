"""Caption a whole split from stored features, with one model or an ensemble."""

import argparse
from pathlib import Path

from captioner.errors import InputError, counted
from captioner.storage import limits
from ciic.storage.outputs import claim_each, refuse_input

from .decoding_options import add_decoding, decoding_given
from .options import add_device, add_int8, add_overwrite, add_without, require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        required=True,
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a run folder, a captioner's folder or a checkpoint; several make an ensemble",
    )
    add("--out", required=True, type=Path, metavar="F", help="the COCO results file to write")
    add(
        "--split",
        choices=("train", "val", "test", "all"),
        help="default: test, or with --captions that has no splits, all",
    )
    add(
        "--captions",
        type=Path,
        metavar="F",
        help="a caption or image-info file that lists the images (default: the first model's data)",
    )
    add(
        "--features",
        type=Path,
        metavar="RUN",
        help="the run whose stores to read (default: each model's own)",
    )
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="default: what fits a GPU's free memory, or else the first model's own",
    )
    add(
        "--attention",
        type=Path,
        metavar="F.h5",
        help="also write each word's probability and attention",
    )
    add_decoding(parser)
    add_without(parser, "D1,D2")
    add_device(parser)
    add_int8(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    from captioner.data.batches import require_features
    from captioner.data.results import write_results
    from captioner.generation.decoding import Decoding
    from captioner.generation.stored import caption_images
    from captioner.runtime.devices import choose_device

    from ..evaluation.attention import write_attention
    from ..runs.hub import model_path
    from ..runs.loading import load_store_captioner
    from ..runs.placing import place_model
    from ..runs.splits import OwnPhotos, choose_images
    from ..runs.switches import parts_named, switch_off_dictionaries

    if "Z" in (off := parts_named(args.without)):
        raise InputError("Z has done its work in stored features. Use `ciic caption --without Z`.")
    args.model = list(map(model_path, args.model))
    if args.attention and len(args.model) > 1:
        raise InputError("--attention is of one model. Give each its own command.")
    inputs = [args.captions, *args.model]
    out, attention = claim_each([args.out, args.attention], inputs, overwrite=args.overwrite)
    assert out
    device, decoding = choose_device(args.device), Decoding.of(**decoding_given(args))
    members = [load_store_captioner(path, args.features) for path in args.model]
    config = members[0].checkpoint.config
    for target in filter(None, (out, attention)):
        refuse_input(target, [config.data.captions, config.data.primary, config.data.iod])
    if args.batch_size is not None:
        require_count("--batch-size", args.batch_size, limits.BATCH)
        config.decode.batch_size = args.batch_size
    elif device.type == "cuda" and not decoding.samples:
        # A stored size suited the machine that trained the model.
        config.decode.batch_size = None
    for path, member in zip(args.model, members, strict=True):
        if member.checkpoint.vocabulary.words != members[0].checkpoint.vocabulary.words:
            raise InputError(
                f"{path}: its vocabulary differs from that of {args.model[0]}. An ensemble's "
                "models must be trained on the same captions, with the same data.min_count."
            )
        switch_off_dictionaries(member.checkpoint.model, off)
        place_model(member.checkpoint.model, device, int8=args.int8)
    listed, images = choose_images(args.model[0], config, args.captions, args.split)
    for path, member in zip(args.model, members, strict=True):
        own = OwnPhotos(path, member.checkpoint.config)
        for store in member.views.stores.values():
            # A new photo may have a stored one's name, so a new id needs features of its own.
            require_features(store, [image for image in images if image.id not in store])
        own.join_stores(member.views, listed, images)
        if args.split not in ("train", "all"):
            own.warn_if_trained_on(listed, images)
    write_results(out, captions := caption_images(members, images, decoding))
    if attention:
        write_attention(attention, members[0], captions)
    print(f"{args.out}: {counted(len(images), 'caption')}")
