"""A summary of a feature store."""

from pathlib import Path

from captioner.data.store import VERSION, FeatureStore

from .report import Report, spread


def inspect_store(path: Path) -> Report:
    store = FeatureStore(path)
    store.verify()
    counts, origin = [store.count(image_id) for image_id in store.ids], store.provenance
    return {
        "format": f"feature store, version {VERSION}",
        "images": len(counts),
        "regions": sum(counts),
        "dim": store.width,
        "regions_per_image": spread(counts),
        "first_ids": store.ids[:3],
        "has_boxes": bool(store.ids and store.regions(store.ids[0]).boxes.any()),
        "classes": len(origin.class_names) if store.has_labels else 0,
        "extractor": origin.description,
        "fingerprint": origin.fingerprint,
        "trained_on_images": None if origin.trained_on is None else len(origin.trained_on),
        "warnings": (
            [f"{path}.shards holds work that is not merged. Run its command again."]
            if Path(f"{path}.shards").exists()
            else []
        ),
        "problems": [],
    }
