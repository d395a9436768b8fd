"""The breakdown of photos where an object lacks its usual partner."""

import ciic
from tests.support import boxes_of, save_json

TRAIN = [["skis", "person"]] * 15 + [["skis"]] * 5 + [["person"]] * 30 + [["fork", "cake"]] * 19
TEST = [
    (["skis"], "a man on skis"),
    (["skis", "dog"], "skis in the snow"),
    (["skis", "person"], "a man with a cake"),
    (["fork"], "a fork and a cake"),
]


def test_only_photos_without_a_common_classs_usual_partner_count(tmp_path):
    photos = [(f"{n}.jpg", each) for n, each in enumerate([*TRAIN, *(o for o, _ in TEST)])]
    images = [
        {
            "filename": file,
            "split": "train" if n < len(TRAIN) else "test",
            "sentences": [{"raw": "a view"}],
        }
        for n, (file, _) in enumerate(photos)
    ]
    results = {file: said for (file, _), (_, said) in zip(photos[len(TRAIN) :], TEST, strict=True)}
    boxes = save_json(tmp_path / "boxes.json", boxes_of(photos))
    found = ciic.score(
        results, save_json(tmp_path / "all.json", {"images": images}), instances=boxes
    )
    assert found["partners"] == {"skis": ["person"]}
    apart = {
        k: round(v, 1)
        for k, v in found["diagnostics"].items()
        if k.startswith(("Apart", "Partner"))
    }
    assert apart == {
        "ApartPhotos": 50,
        "ApartCHAIRs": 50,
        "ApartCHAIRi": 33.3,
        "ApartObjectRecall": 66.7,
        "PartnerInvented": 50,
    }
    assert (found["scores"]["CHAIRs"], found["intervals"]["ApartCHAIRs"]) == (75, (0, 100))

    # The test photos' own boxes never decide who is a partner.
    references = save_json(tmp_path / "test.json", {"images": images[len(TRAIN) :]})
    assert "ApartCHAIRs" not in ciic.score(results, references, instances=boxes)["diagnostics"]
    train = save_json(tmp_path / "train.json", boxes_of(photos[: len(TRAIN)]))
    told = ciic.score(results, references, instances=boxes, training_instances=train)
    assert told["diagnostics"] == found["diagnostics"]
