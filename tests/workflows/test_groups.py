"""What `init` keeps together, leaves out and takes from the data."""

import json
from pathlib import Path

import pytest

import reot_mm
from reot_mm.data.folds import Fold
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.launch import build_dataset
from reot_mm.runtime.record import Input
from tests.helpers import edit_json
from tests.workflows.small_models import SMALL, photo, photos_of, write_objects

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
NAMES = {0: "fox", 1: "hare"}


def built(config):
    cfg = load_config(config)
    return [build_dataset(cfg, cfg[f"{split}_dataloader"].dataset) for split in ("train", "val")]


def numbers_in(dataset):
    return [int(Path(dataset.get_data_info(x)["img_path"]).stem) for x in range(len(dataset))]


@pytest.mark.parametrize("kind", ["seq_id", "field", "column", "folder"])
def test_a_group_stays_on_one_side_of_the_hold_out_and_of_folds(kind):
    photos, flags = photos_of([0, 1], 40), dict(group_by="folder" if kind == "folder" else "site")
    if kind in ("seq_id", "field"):
        fields = {x: {"seq_id" if kind == "seq_id" else "site": x // 4} for x in photos}
        write_objects("data/a.json", NAMES, photos, fields)
    else:
        for seed in photos:
            Path(f"data/{seed // 4}").mkdir(parents=True, exist_ok=True)
            photo(seed, [0])[0].save(f"data/{seed // 4}/{seed}.png")
        rows = (f"{x // 4}/{x}.png,{NAMES[x % 2]},{x // 4}\n" for x in photos)
        Path("data/a.csv").write_text("image,label,Site\n" + "".join(rows))
    path = next(Path("data").glob("a.*"))
    train, val = built(reot_mm.init(path, **SMALL, **{} if kind == "seq_id" else flags))
    sides = [{number // 4 for number in numbers_in(each)} for each in (train, val)]
    assert sides[0].isdisjoint(sides[1]) and len(train) + len(val) == 40 and sides[1]
    dealt = zip(numbers_in(train), Fold([train], 0, 3).dealt, strict=True)
    assert len({(number // 4, fold) for number, fold in dealt}) == len(sides[0])


def test_the_column_of_groups_is_not_taken_for_the_classes():
    photo(0, [0])[0].save("0.png")
    Path("a.csv").write_text("image,site\n0.png,north\n")
    with pytest.raises(reot_mm.Refusal, match="--label"):
        reot_mm.inspect("a.csv", group_by="site")


def test_a_burst_that_reaches_into_the_users_validation_set_is_not_trained_on():
    fields = {x: dict(seq_id=f"s{x // 3}") for x in range(12)}
    write_objects("data/train.json", NAMES, photos_of([0, 1], 10), fields)
    write_objects("data/val.json", NAMES, photos_of([0, 1], 2, 10), fields)
    assert list(map(numbers_in, built(reot_mm.init("data", **SMALL)))) == [[*range(9)], [10, 11]]
    assert len(built(reot_mm.init("data", group_by="none", force=True, **SMALL))[0]) == 10
    with pytest.raises(reot_mm.Refusal, match="No image has a 'site'"):
        reot_mm.init("data", group_by="site", force=True)


def test_an_unboxed_animal_leaves_its_photo_out_and_an_empty_photo_stays():
    def edit(file):
        file["categories"].append(dict(id=9, name="Empty"))
        file["annotations"] = [x for x in file["annotations"] if x["image_id"] % 10 != 1]
        for image in file["images"][1:3]:
            own = dict(image_id=image["id"], category_id=9 if image["id"] % 10 == 1 else 0)
            file["annotations"].append(dict(id=90 + image["id"]) | own)

    for split, start in (("train", 0), ("val", 10)):
        edit_json(write_objects(f"data/{split}.json", NAMES, photos_of([0, 1], 4, start)), edit)
    config = reot_mm.init("data", **SMALL)
    assert list(map(numbers_in, built(config))) == [[0, 1, 3], [10, 11, 13]]
    assert len(config.data.faults) == 2 and "as background" in " ".join(config.notes)


@pytest.mark.parametrize("repeats_images", [False, True])
def test_what_a_merge_has_repeated_counts_once(repeats_images):
    def merge(file):
        shift = 100 * repeats_images
        file["images"] += [x | dict(id=x["id"] + shift) for x in file["images"] if shift]
        again = [
            x | dict(id=x["id"] + 100, image_id=x["image_id"] + shift) for x in file["annotations"]
        ]
        file["annotations"] += again

    write_objects("data/val.json", NAMES, photos_of([0, 1], 2, 10))
    clean = reot_mm.inspect(path := write_objects("data/train.json", NAMES, photos_of([0, 1], 4)))
    edit_json(path, merge)
    config = reot_mm.init("data", out="mine.py", **SMALL)
    written = json.loads(Path("mine.train.json").read_text())
    assert config.data.counts == clean.counts and "bug" not in str(config.data.faults)
    assert (len(written["images"]), len(written["annotations"])) == (4, 8)


def write_boxes(side, boxes):
    """Labels alone, of five square photos."""
    images = [dict(id=x, file_name=f"{x}.png", width=side, height=side) for x in range(5)]
    objects = [dict(image_id=x, category_id=1, bbox=box) for x in range(5) for box in boxes]
    objects = [each | dict(id=key) for key, each in enumerate(objects)]
    contents = dict(images=images, annotations=objects, categories=[dict(id=1, name="tree")])
    Path("a.json").write_text(json.dumps(contents))
    return "a.json"


@pytest.mark.parametrize(
    ("side", "box", "expected"),
    [(224, 20, 224), (2000, 30, 512), (2000, 200, 320), (2000, 900, 224)],
)
def test_the_image_size_follows_the_photos_and_their_objects(side, box, expected):
    config = reot_mm.init(write_boxes(side, [[5, 5, box, box]]), backbone="resnet10t")
    assert min(Input.of(load_config(config)).scale) == expected


@pytest.mark.parametrize("family", ["rcnn", "dense"])
def test_limits_follow_a_crowded_photo(family):
    boxes = [[x, y, 9, 9] for x in range(0, 200, 10) for y in range(0, 200, 10)]
    model = load_config(reot_mm.init(write_boxes(224, boxes), family=family, **SMALL)).model
    if family == "dense":
        assert min(model.test_cfg.max_per_img, model.test_cfg.nms_pre) > 400
    else:
        limits = [model.test_cfg[x].max_per_img for x in ("rpn", "rcnn")] + [
            model.namer.max_objects
        ]
        assert min(limits) > 400


@pytest.mark.parametrize(("tile", "reported"), [(None, 720), (48, 360)])
def test_the_limit_of_detections_follows_the_data(tile, reported):
    for split, start in (("train", 0), ("val", 10)):
        path = write_objects(f"data/{split}.json", NAMES, photos_of([0, 1], 2, start))
        file = json.loads(path.read_text())
        boxes = [[4 * x, 3 * y, 3, 2] for x in range(24) for y in range(15)]
        own = dict(image_id=start, category_id=0, area=6)
        file["annotations"] = [own | dict(id=x + 1, bbox=box) for x, box in enumerate(boxes)]
        path.write_text(json.dumps(file))
    model = load_config(reot_mm.init("data", tile=tile, **SMALL)).model
    assert model.test_cfg.rcnn.max_per_img == model.namer.max_objects == reported
