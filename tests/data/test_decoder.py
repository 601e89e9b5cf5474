import io
import runpy

import cv2
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from PIL import Image, ImageOps

from reot_mm import ClassFolders, LoadImage, Refusal
from reot_mm.data.decoder import decode, upright_size
from reot_mm.reports.figures import thumbnail
from reot_mm.runtime.standalone import standalone_source

PIXELS = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)


def tagged(orientation):
    (exif := Image.Exif())[274] = orientation
    return exif


@pytest.mark.parametrize("colours", ["color", "grayscale", "color_ignore_orientation", "unchanged"])
@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpg", "RGB", dict(progressive=True, subsampling=1)),
        ("a.jpg", "L", dict(exif=tagged(6))),
        ("a.jpg", "RGB", dict(xmp=b'<x tiff:Orientation="6"/>')),
        *(("a.png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
    ],
)
def test_ordinary_files_give_the_stock_loaders_pixels(tmp_path, name, mode, options, colours):
    Image.fromarray(PIXELS).convert(mode).save(path := str(tmp_path / name), **options)
    steps = LoadImage(color_type=colours), LoadImageFromFile(color_type=colours)
    ours, stock = (step(dict(img_path=path)) for step in steps)
    np.testing.assert_array_equal(ours.pop("img"), stock.pop("img"), strict=True)
    assert ours == stock


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_is_obeyed_in_every_format_unless_the_labels_ignore_it(tmp_path, suffix, orientation):
    stored, path = Image.fromarray(PIXELS), str(tmp_path / f"a.{suffix}")
    stored.save(path, exif=tagged(orientation), lossless=True)
    stored.info["exif"] = tagged(orientation).tobytes()
    upright = ImageOps.exif_transpose(stored)
    assert upright_size(path) == upright.size
    for source in (path, Image.open(path), stored):
        np.testing.assert_array_equal(decode(source), upright)
    if orientation > 4:
        sample = LoadImage()(dict(img_path=path, instances=[], width=40, height=24))
        np.testing.assert_array_equal(sample["img"][..., ::-1], PIXELS)
        assert thumbnail(path, size=(40, 24)).size == (160, 96)


@pytest.mark.parametrize("inks", [[0], [255], [128], [190], [0, 255]])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_stands_out_from_a_transparent_ground(tmp_path, inks, mode):
    pixels = np.full((8, 8, 4), (*[inks[0]] * 3, 0), np.uint8)  # the hidden colour is the ink's
    for row, ink in enumerate(inks):
        pixels[row] = ink, ink, ink, 255
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    for source in (tmp_path / "a.png", pixels):
        shown = decode(source)[:, 0, 0].tolist()
        assert shown[: len(inks)] == inks and min(abs(ink - shown[-1]) for ink in inks) >= 100


def test_a_palettes_transparent_colour_gets_a_ground(tmp_path):
    (image := Image.fromarray(np.eye(4, dtype=np.uint8)).convert("P")).putpalette([0] * 6)
    image.save(tmp_path / "a.png", transparency=0)
    assert decode(tmp_path / "a.png")[0, :2, 0].tolist() == [0, 255]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])
@pytest.mark.parametrize("grey", [True, False])
def test_deep_images_are_scaled_by_the_given_range(tmp_path, name, grey):
    pixels = np.repeat(PIXELS[..., :1], 3, 2) if grey else PIXELS
    deep = pixels.astype(np.uint16) * 16 + 1000
    cv2.imwrite(path := str(tmp_path / name), deep[..., 0] if grey else deep[..., ::-1])
    for source in (path, deep):
        np.testing.assert_array_equal(decode(source, (1000, 5095)), pixels)
    np.testing.assert_array_equal(decode(path), deep >> 8)
    np.testing.assert_array_equal(decode(path, (0, 255)), 255)
    np.testing.assert_array_equal(decode(PIXELS, (1000, 5095)), PIXELS)


def test_a_deep_colour_tiff_is_turned_once(tmp_path):
    deep = PIXELS.astype(np.uint16) * 257
    cv2.imwrite(str(path := tmp_path / "a.tif"), deep[..., ::-1])
    planar = b"\x1c\x01\x03\x00\x01\x00\x00\x00\x01\x00"  # a tag with its default value
    assert path.read_bytes().count(planar) == 1
    path.write_bytes(path.read_bytes().replace(planar, b"\x12\x01" + planar[2:-2] + b"\x06\x00"))
    np.testing.assert_array_equal(decode(path), np.rot90(PIXELS, -1))


def test_images_in_memory_are_decoded_as_files_are(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 4).save(tmp_path / "a/0.png")
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a/1.webp", exif=tagged(6), lossless=True)
    kept = ClassFolders(str(tmp_path), in_memory=True, value_range=(0, 1023))
    np.testing.assert_array_equal(kept[0]["img"][..., 1], PIXELS[..., 0])
    stock = ClassFolders(str(tmp_path), pipeline=[dict(type="LoadImageFromFile")])
    for dataset in (kept, stock):
        np.testing.assert_array_equal(dataset[1]["img"][..., ::-1], PIXELS)


def test_each_refusal_names_its_own_cause(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(whole := io.BytesIO(), "JPEG")
    (tmp_path / "half.jpg").write_bytes(whole.getvalue()[:900])
    Image.fromarray(PIXELS[..., 0].astype(np.float32)).save(tmp_path / "float.tif")
    Image.new("L", (100, 100)).save(tmp_path / "big.png")
    (tmp_path / "phone.jpg").write_bytes(b"\0\0\0\x18ftypheic")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2000)
    for source, cause in (
        (tmp_path / "half.jpg", "half.jpg is not a whole image"),
        (tmp_path / "phone.jpg", "phone.jpg is an iPhone's HEIC"),
        (tmp_path / "gone.jpg", "gone.jpg is missing"),
        (tmp_path / "float.tif", "float.tif has floating-point"),
        (tmp_path / "big.png", "big.png is too large: the limit is 4,000 pixels"),
        (PIXELS / 255, "got float64"),
        (PIXELS.transpose(2, 0, 1), r"of shape \[3, 24, 40\]"),
    ):
        with pytest.raises(Refusal, match=cause):
            decode(source)
    with pytest.raises(Refusal, match="end of value_range"):
        LoadImage((5, 5))


def test_the_decoder_stands_alone(tmp_path):
    (tmp_path / "alone.py").write_text(source := standalone_source([decode], "A title."))
    alone = runpy.run_path(str(tmp_path / "alone.py"))["decode"]
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.webp", exif=tagged(6), lossless=True)
    np.testing.assert_array_equal(alone(tmp_path / "a.webp"), PIXELS)
    assert "reot_mm" not in source and "mmengine" not in source
