"""How often different images are taken for copies, and how many edited copies are found.

python -m benchmarks.labels.copies FOLDER... [--sheet pairs.jpg]
python -m benchmarks.labels.copies --scaling

The data has no list of its true copies. So every match between files with different bytes counts as
false, whatever their classes: an upper bound. `--sheet` draws those pairs.
"""

import argparse
import hashlib
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from reot_mm.data.copies import Look, copy_groups, look_of
from reot_mm.data.decoder import decode
from reot_mm.data.folders import files_under, is_image

EDITED, FRAMES = 200, 30  # images of each folder
TILE, PAIRS_DRAWN = 160, 24


def as_jpeg(image: Image.Image, quality: int) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


EDITS: dict[str, Callable[[Image.Image], object]] = {
    "mirrored": ImageOps.mirror,
    "halved": lambda image: ImageOps.scale(image, 0.5),
    "stretched to 416": lambda image: image.resize((416, 416)),
    "JPEG 50": lambda image: as_jpeg(image, 50),
    "mirrored, 3/4, JPEG 75": lambda image: as_jpeg(
        ImageOps.scale(ImageOps.mirror(image), 0.75), 75
    ),
}


def groups_of(looks: list[Look]) -> list[int]:
    return copy_groups(range(len(looks)), looks, [()] * len(looks))


def measure(folder: Path) -> list[tuple[str, str]]:
    files = list(filter(is_image, files_under(folder)))
    paths = list(
        {hashlib.sha256(Path(each).read_bytes()).digest(): each for each in files}.values()
    )
    looks = [look_of(path) for path in paths]
    pairs = [(paths[a], paths[b]) for b, a in enumerate(groups_of(looks)) if a != b]
    print(
        f"{folder}: {len(files):,} images, {len(files) - len(paths)} identical; {len(pairs)} more "
        f"are taken for a copy: {1000 * len(pairs) / len(paths):.2f} in 1,000"
    )
    chosen = np.random.RandomState(0).permutation(len(paths))[:EDITED]
    originals = [Image.fromarray(decode(paths[index])) for index in chosen]
    for name, edit in EDITS.items():
        groups = np.array(groups_of(looks + [look_of(edit(each)) for each in originals]))
        print(f"  {name}: {np.mean(groups[len(looks) :] == groups[chosen]):.1%} found")
    fixed_camera(max(originals, key=lambda each: each.width * each.height))
    return pairs


def fixed_camera(photo: Image.Image) -> None:
    """Synthetic: 720p frames of one photo, with noise, and a square of any colour somewhere."""
    random, ground = np.random.RandomState(0), np.asarray(photo.resize((1280, 720)))
    for side in (8, 14, 32):
        frames = []
        for _ in range(FRAMES):
            frame, (top, left) = (
                random.normal(ground, 2),
                random.randint(0, (720 - side, 1280 - side)),
            )
            frame[top : top + side, left : left + side] = random.randint(256, size=3)
            frames.append(as_jpeg(Image.fromarray(frame.clip(0, 255).astype(np.uint8)), 85))
        false = FRAMES - len(set(groups_of(list(map(look_of, frames)))))
        print(f"  a fixed camera, objects of {side} pixels: {false} of {FRAMES} taken for a copy")


def draw(pairs: list[tuple[str, str]], out: Path) -> None:
    sheet = Image.new("RGB", (8 * TILE, TILE * max(1, -(-len(pairs) // 4))), "grey")
    for place, path in enumerate(path for pair in pairs for path in pair):
        tile = ImageOps.contain(Image.fromarray(decode(path)), (TILE - 4, TILE - 4))
        sheet.paste(tile, (place % 8 * TILE, place // 8 * TILE))
    sheet.save(out)


def scaling() -> None:
    """Of tiny images. Those that are all alike are the worst case for an index of hashes."""
    random = np.random.RandomState(0)
    one = look_of(random.randint(256, size=(32, 32, 3), dtype=np.uint8))
    for count in (10_000, 100_000):
        different = [one._replace(grey=random.bytes(len(one.grey))) for _ in range(count)]
        for name, looks in (("different", different), ("alike", [one] * count)):
            started = time.process_time()
            groups_of(looks)
            print(f"{count:,} {name} images: {time.process_time() - started:.2f} CPU seconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    pairs = [pair for folder in arguments.folders for pair in measure(folder)]
    if arguments.sheet:
        draw(pairs[:PAIRS_DRAWN], arguments.sheet)
    if arguments.scaling:
        scaling()


if __name__ == "__main__":
    main()
