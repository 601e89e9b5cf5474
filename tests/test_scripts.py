import json
import re
import sys

import pytest
from pycocotools.coco import COCO

from tests.helpers import ROOT, run


def test_a_coco_file_is_thinned_to_a_long_tail_of_whole_photos(tmp_path):
    photos = [[1]] * 40 + [[2, 2]] * 30 + [[3]] * 20 + [[4, 1]] * 10 + [[]]
    objects = [(photo, key) for photo, keys in enumerate(photos) for key in keys]
    contents = dict(
        images=[dict(id=photo) for photo in range(len(photos))],
        categories=[dict(id=key, name=str(key)) for key in range(1, 6)],
        annotations=[dict(id=n, image_id=i, category_id=k) for n, (i, k) in enumerate(objects)],
    )
    (source := tmp_path / "all.json").write_text(json.dumps(contents))
    kept = []
    for out, seed in enumerate((0, 0, 1)):
        flags = ["--most", 16, "--fewest", 2, "--seed", seed]
        run(
            sys.executable,
            ROOT / "scripts/thin_to_long_tail.py",
            source,
            tmp_path / str(out),
            *flags,
        )
        file = COCO(tmp_path / str(out))
        assert [len(set(file.catToImgs[key])) for key in range(1, 6)] == [16, 8, 4, 2, 0]
        assert all(len(file.imgToAnns[photo]) == len(photos[photo]) for photo in file.imgs)
        kept.append(set(file.imgs))
    assert kept[0] == kept[1] != kept[2]


@pytest.mark.one_stack
def test_uv_installs_only_the_opencv_that_needs_no_display(tmp_path):
    command = ["pip", "compile", "pyproject.toml", "--extra=onedl", "--extra=det", "--system-certs"]
    listed = run(sys.executable, "-m", "uv", *command, cwd=ROOT, UV_CACHE_DIR=str(tmp_path))
    assert re.findall(r"^(opencv\S*)==", listed, re.MULTILINE) == ["opencv-contrib-python-headless"]
