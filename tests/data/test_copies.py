import io

import numpy as np
import pytest
from mmengine.dataset import BaseDataset
from PIL import Image, ImageOps

from reot_mm import Fold
from reot_mm.data.copies import alike_pairs, copy_groups, look_of
from tests.helpers import scene


def recompressed(image, quality=50):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


EDITS = dict(
    mirrored=ImageOps.mirror,
    flipped=ImageOps.flip,
    halved=lambda image: image.reduce(2),
    stretched=lambda image: image.resize((200, 200)),
    recompressed=recompressed,
    all_three=lambda image: recompressed(ImageOps.mirror(image).resize((96, 72)), 75),
)


def groups_of(images, classes=None):
    looks = [look_of(np.asarray(each)) for each in images]
    return copy_groups(range(len(images)), looks, classes or [["a"]] * len(images))


@pytest.mark.parametrize("edit", EDITS)
def test_each_copy_joins_its_original_and_nothing_else(edit):
    originals = list(map(scene, range(100)))
    copies = list(map(EDITS[edit], originals[:20]))
    assert groups_of(originals + copies) == [*range(100), *range(20)]


def test_a_shared_background_another_tint_or_a_blank_make_no_copy():
    frames = [scene(0, (640, 480)) for _ in range(3)]
    frames[1].paste("white", (100, 100, 130, 130))
    frames[2].paste("black", (400, 300, 430, 330))
    grey = np.asarray(scene(1).convert("L"))[..., None] // 2
    tints = [grey + np.uint8(each) for each in ([100, 0, 0], [0, 51, 0])]  # equally bright
    blanks = [Image.new("RGB", (40, 40), (level,) * 3) for level in (100, 101)]
    assert groups_of([*frames, *tints, *blanks]) == list(range(7))


def test_a_mirror_image_of_another_class_is_no_copy_but_the_same_file_is():
    images = [scene(0), ImageOps.mirror(scene(0))]
    assert groups_of(images, [["left"], ["right"]]) == [0, 1]
    assert groups_of(images, [[], []]) == groups_of(images, [["a", "b"], ["b", "a"]]) == [0, 0]
    assert (
        groups_of(images, [["a", "b"], ["b"]]) == groups_of(images, [["a", "a"], ["a"]]) == [0, 1]
    )
    assert copy_groups(["x", "y", "x"], [None] * 3, [["a"], ["a"], ["b"]]) == [0, 1, 0]


def frames(count, side=10):
    """Of a fixed camera, each with a small object of its own."""
    photos = [scene(0, (1280, 720)) for _ in range(count)]
    for place, photo in enumerate(photos):
        box = (50 + 40 * place, 300, 50 + 40 * place + side, 300 + side)
        photo.paste(photo.crop(box).point(lambda level: level + (70 if level < 128 else -70)), box)
    return photos


def test_a_fixed_cameras_frames_are_no_copies_but_their_copies_are_found():
    photos = frames(12)
    copies = [recompressed(photos[7], 70), ImageOps.mirror(photos[2]).reduce(2)]
    assert len(alike_pairs([look_of(each) for each in photos])[0]) > 11  # thumbnails cannot tell
    assert groups_of(photos + copies, [[]] * 14) == [*range(12), 7, 2]


def test_a_slow_change_does_not_chain_the_first_frame_to_the_last():
    photos = [np.array(scene(0, (320, 240))) // 2 for _ in range(20)]
    for step, photo in enumerate(photos):
        photo[100:160, 100:160] += 3 * step
    groups = np.array(groups_of(photos))
    assert 3 < len(set(groups)) < 20 and (np.arange(20) - groups).max() < 6


@pytest.mark.parametrize(("left", "joined"), [(0.7, True), (0.1, False), (0.4, False)])
def test_a_mirrored_copy_needs_its_boxes_mirrored(left, joined):
    looks = [look_of(each) for each in (scene(0), ImageOps.mirror(scene(0)))]
    boxes = [np.array([[x, 0.2, x + 0.2, 0.5]]) for x in (0.1, left)]
    assert copy_groups([0, 1], looks, [["a"]] * 2, boxes.__getitem__) == [0, not joined]


def test_many_copies_of_one_image_give_few_pairs_and_one_group():
    looks = [look_of(np.asarray(scene(0)))] * 2000
    assert len(alike_pairs(looks)[0]) < 10 * len(looks)
    assert set(copy_groups(range(2000), looks, [[]] * 2000)) == {0}


@pytest.mark.parametrize("in_memory", [False, True])
def test_folds_keep_an_image_with_its_copies(tmp_path, in_memory):
    samples = []
    for number in range(12):
        for name, edit in EDITS.items():
            edit(scene(number)).save(path := str(tmp_path / f"{number}-{name}.png"))
            pixels = dict(img=np.asarray(Image.open(path))) if in_memory else dict(img_path=path)
            samples.append(pixels | dict(gt_label=number % 2))

    class Listed(BaseDataset):
        def load_data_list(self):
            return list(samples)

        def get_cat_ids(self, index):
            return [samples[index]["gt_label"]]

    dealt = np.reshape(Fold([Listed()], fold=0, folds=3).dealt, (12, -1))
    assert (dealt == dealt[:, :1]).all() and np.bincount(dealt[:, 0]).tolist() == [4] * 3
