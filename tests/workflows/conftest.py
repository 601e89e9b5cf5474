import json
import shutil

import pytest


@pytest.fixture
def coco(scenes, tmp_path):
    """The scenes as plain COCO files, with gaps in the ids and other ids and order in val."""
    root = shutil.copytree(scenes[0], tmp_path / "my dätä")
    for split in ("train", "val"):
        contents = json.loads((root / f"{split}.json").read_text())
        renumber = (lambda key: 7 * key) if split == "train" else (lambda key: 50 - 2 * key)
        for category in contents["categories"]:
            category["id"] = renumber(category["id"])
            del category["frequency"]
        for annotation in contents["annotations"]:
            annotation.update(category_id=renumber(annotation["category_id"]), iscrowd=0)
        for image in contents["images"]:
            del image["neg_category_ids"], image["coco_url"]
        if split == "val":
            contents["categories"].reverse()
        empty = contents["images"][0]["id"]
        contents["annotations"] = [a for a in contents["annotations"] if a["image_id"] != empty]
        contents["annotations"][0]["iscrowd"] = 1
        (root / f"{split}.json").write_text(json.dumps(contents), encoding="utf-8-sig")
    return root
