"""Runs an exported model, with numpy, Pillow and ONNX Runtime. From reot-mm, Apache-2.0."""


from PIL import Image
from collections.abc import Iterator
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from typing import NamedTuple
import argparse
import io
import json
import math
import numpy as np
import struct
import sys


FULL_RANGE = (0, 2**16 - 1)


LEAST_CONTRAST = 100  # of a pixel that stands out from its ground


MAY_BLEND_IN = 0.25  # the share of a picture that need not


GROUNDS = (255, 0, 128)  # for transparent pixels: the first that keeps the picture


def _on_ground(pixels: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    def hidden_share(ground: int) -> float:
        blends_in = np.abs(pixels.astype(np.int16) - ground).max(axis=2) < LEAST_CONTRAST
        return max(MAY_BLEND_IN, float(opacity[blends_in].sum() / opacity.sum()))

    ground, weight = min(GROUNDS, key=hidden_share), opacity[..., None]
    return (pixels * weight + ground * (1 - weight)).round().astype(np.uint8)


class Picture(NamedTuple):
    """An upright image, with the values that its file holds."""

    values: np.ndarray  # [H, W], or [H, W, 3] in RGB
    opacity: np.ndarray | None = None  # [H, W], from 0 to 1
    orientation: int = 1  # the EXIF tag that has been obeyed
    format: str | None = None

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    @property
    def own_range(self) -> tuple[int, int] | None:
        return (int(self.values.min()), int(self.values.max())) if self.is_deep else None

    def rgb(self, value_range: Sequence[int] | None = None) -> np.ndarray:
        """``[H, W, 3]`` bytes. ``value_range`` is what becomes 0 to 255, in a deep image."""
        pixels = self.values
        if self.is_deep:
            low, high = value_range or FULL_RANGE
            pixels = (pixels.clip(low, high).astype(np.int64) - low) * 256 // (high - low + 1)
            pixels = pixels.astype(np.uint8)
        if pixels.ndim == 2:
            pixels = np.stack([pixels] * 3, axis=2)
        return pixels if self.opacity is None else _on_ground(pixels, self.opacity)


class Refusal(Exception):
    """The base of every error of ours. Each kind is also the built-in error that fits it."""


class BadValue(Refusal, ValueError): ...


def _colour_and_opacity(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if values.shape[2:] != (4,):
        return values, None
    alpha, opaque = values[..., 3], np.iinfo(values.dtype).max
    # Some programs fill an unused fourth channel with zeros.
    unused = alpha.min() == opaque or alpha.max() == 0
    return values[..., :3], None if unused else alpha.astype(np.float32) / opaque


def _of_array(values: np.ndarray) -> Picture:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    shaped = values.size and (values.ndim == 2 or values.shape[2:] in ((3,), (4,)))
    if not shaped or values.dtype not in (np.uint8, np.uint16):
        raise BadValue(
            "An image array must be uint8 or uint16, of shape [H, W], [H, W, 3] (RGB) or "
            f"[H, W, 4]; got {values.dtype} of shape {list(values.shape)}."
        )
    return Picture(*_colour_and_opacity(values))


class FileFault(Refusal, OSError): ...


class BrokenImage(FileFault, ValueError): ...


@contextmanager
def _faults_named(name: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileFault(f"{name} is missing.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise FileFault(f"{name} cannot be read: {error.strerror}.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise FileFault(f"{name} is too large: the limit is {limit:,} pixels. Shrink it.") from None
    except BadValue as error:
        raise FileFault(f"{name} {error}") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error):
        raise BrokenImage(f"{name} is not a whole image. Replace or remove it.") from None


ORIENTATION_TAG = 274


def _orientation(image: Any) -> int:
    """Of EXIF alone. Pillow's ``getexif`` would add XMP's, which viewers and OpenCV ignore."""
    tags = getattr(image, "tag_v2", None) or {}
    if image.info.get("exif"):
        try:
            (exif := Image.Exif()).load(image.info["exif"])
            tags = {ORIENTATION_TAG: exif.get(ORIENTATION_TAG)}
        except (SyntaxError, ValueError, OSError, struct.error):
            return 1
    return int(tags[ORIENTATION_TAG]) if tags.get(ORIENTATION_TAG) in range(1, 9) else 1


def _has_deep_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(258, ())
    layout = image.tile[0][3] if image.format in ("PNG", "PPM") else ""
    return layout[-1:] == (FULL_RANGE[1],) or ";16" in layout


SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """From as stored to upright."""
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    down, across = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::down, ::across]


def _of_image(image: Any, encoded: bytes | None) -> Picture:
    is_tiff = image.format == "TIFF"  # both libraries turn these by themselves
    orientation = _orientation(image) if is_tiff else 1
    deep_colour = encoded is not None and _has_deep_colour(image)
    image.load()
    if image.mode == "F":
        raise BadValue("has floating-point pixels. Save it with 8 or 16 bits.")
    if deep_colour:
        import cv2

        bgr: Any = cv2.imdecode(np.frombuffer(encoded or b"", np.uint8), cv2.IMREAD_UNCHANGED)
        values = np.concatenate([bgr[..., 2::-1], bgr[..., 3:]], axis=2)
    elif image.mode.startswith("I"):
        values = np.asarray(image).astype(np.int32)
    else:
        has_alpha = image.mode[-1] in "Aa" or "transparency" in image.info
        mode = "RGBA" if has_alpha else "L" if image.mode == "L" else "RGB"
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    if not is_tiff and (orientation := _orientation(image)) != 1:
        values = turned(values, orientation)
    return Picture(*_colour_and_opacity(values), orientation, image.format)


def file_bytes(path: str | Path) -> bytes:
    with _faults_named(file := Path(path)):
        return file.read_bytes()


def read_picture(source: Any, name: object = None) -> Picture:
    """``name`` stands for bytes in messages."""
    if isinstance(source, np.ndarray):
        return _of_array(source)
    if isinstance(source, Image.Image):
        with _faults_named("The image"):
            return _of_image(source, None)
    if not isinstance(source, bytes):
        source, name = file_bytes(source), source
    with _faults_named(name or "The image"):
        if source[4:11] == b"ftyphei" and ".heic" not in Image.registered_extensions():
            raise BadValue("is an iPhone's HEIC photo, which Pillow cannot read. Save it as JPEG.")
        return _of_image(Image.open(io.BytesIO(source)), source)


def decode(source: Any, value_range: Sequence[int] | None = None) -> np.ndarray:
    """A path, a file's bytes, a PIL image or an RGB array, as upright ``[H, W, 3]`` RGB bytes."""
    return read_picture(source).rgb(value_range)


WHOLE = 2048  # OpenCV's weights are fractions of this


def _neighbours(old: int, new: int, stops_at_edge: bool) -> tuple[np.ndarray, np.ndarray]:
    """``[2, new]`` each: the two old pixels around a new one, and their weights."""
    places = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    places = places.clip(0, old - 1) if stops_at_edge else places
    first = np.floor(places)
    weights = np.rint(np.stack([1 - (places - first), places - first]) * WHOLE).astype(np.int32)
    return np.stack([first, first + 1]).astype(int).clip(0, old - 1), weights


def bilinear(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """``cv2.resize`` of bytes, with its rounding. Pillow's smooths, which changes the scores."""
    columns, across = _neighbours(pixels.shape[1], width, stops_at_edge=True)
    rows, down = _neighbours(pixels.shape[0], height, stops_at_edge=False)
    needed, places = np.unique(rows.ravel(), return_inverse=True)
    left, right = (pixels[needed].take(columns[i], 1) * across[i, :, None] for i in (0, 1))
    narrow, places = (left + right) >> 4, places.reshape(2, -1)
    upper, lower = ((narrow[places[i]] * down[i, :, None, None]) >> 16 for i in (0, 1))
    return ((upper + lower + 2) >> 2).astype(np.uint8)


def apply_step(pixels: np.ndarray, step: dict[str, Any]) -> np.ndarray:
    height, width = pixels.shape[:2]
    across, down = np.broadcast_to(step.get("scale") or step["crop_size"], 2).tolist()
    if step["type"] == "CenterCrop":
        top, left = max(0, round((height - down) / 2)), max(0, round((width - across) / 2))
        return pixels[top : top + down, left : left + across]
    if step["type"] == "ResizeEdge":
        across, down = (int(across * side / min(width, height)) for side in (width, height))
    elif step.get("keep_ratio"):
        factor = min(max(across, down) / max(width, height), min(across, down) / min(width, height))
        across, down = int(width * factor + 0.5), int(height * factor + 0.5)
    if step.get("backend") != "pillow":
        return bilinear(pixels, across, down)
    kind = Image.Resampling[step.get("interpolation", "bilinear").upper()]
    return np.asarray(Image.fromarray(pixels).resize((across, down), kind))


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    """COCO's uncompressed form: column by column, starting with background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}


class OnnxModel:
    """Args:
    folder: The export; by default the folder of this file.
    threads: By default one for each core.
    providers: ONNX Runtime's, such as ``["CUDAExecutionProvider"]``.
    """

    def __init__(self, folder: Any = None, threads: int = 0, providers: Any = None) -> None:
        import onnxruntime

        folder = Path(folder or Path(__file__).parent)
        self.settings = json.loads((folder / "model.json").read_bytes())
        self.classes = self.settings["classes"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        providers = providers or ["CPUExecutionProvider"]
        self.sessions = {
            name: onnxruntime.InferenceSession(str(path), options, providers)
            for name in ("model", "namer")
            if (path := folder / f"{name}.onnx").exists() or name == "model"
        }

    def read(self, image: Any) -> np.ndarray:
        """A path, a PIL image or an RGB array, as training saw it."""
        return decode(image, self.settings["preprocessing"]["value_range"])

    def preprocess(self, rgb: np.ndarray) -> np.ndarray:
        """``[1, 3, H, W]``."""
        how = self.settings["preprocessing"]
        for step in how["steps"]:
            rgb = apply_step(rgb, step)
        pixels = rgb if how["channels"] == "RGB" else rgb[..., ::-1]
        mean, std = (np.array(how[key], np.float32)[:, None, None] for key in ("mean", "std"))
        return ((pixels.transpose(2, 0, 1).astype(np.float32, order="C") - mean) / std)[None]

    def predict(self, image: Any) -> list[dict[str, Any]]:
        raise NotImplementedError

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        """For the options of ``predict``."""

    @classmethod
    def main(cls) -> None:
        parser = argparse.ArgumentParser(description="Prints one line of JSON for each photo.")
        parser.add_argument("photos", nargs="+")
        cls.add_flags(parser)
        options = vars(parser.parse_args())
        photos, model = options.pop("photos"), cls()
        try:
            for photo in photos:
                print(json.dumps(model.predict(photo, **options), default=_run_lengths))
        except Refusal as error:
            sys.exit(str(error))


OVERLAP = 0.25  # at least, as a share of a tile


def tiles_of(width: int, height: int, tile: int) -> list[tuple[int, int, int, int]]:
    def spans(side: int) -> list[tuple[int, int]]:
        count = 1 + math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP)))
        starts = np.linspace(0, max(side - tile, 0), count).round().astype(int).tolist()
        return [(start, min(start + tile, side)) for start in starts]

    return [(x1, y1, x2, y2) for y1, y2 in spans(height) for x1, x2 in spans(width)]


AT_BORDER = 0.01  # of a tile: a box that ends so near its border may go on beyond


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])


SAME_PART = 0.5  # IoU


def _agreement(
    box: np.ndarray, tile: np.ndarray, boxes: np.ndarray, tiles: np.ndarray
) -> np.ndarray:
    """Whether two boxes are the same within the part of the photo that both tiles show."""
    own, other = _shared(box, tiles), _shared(boxes, tile)
    both = _area(_shared(own, other))
    return both > SAME_PART * (_area(own) + _area(other) - both)


def whole_objects(
    boxes: np.ndarray, scores: np.ndarray, kinds: np.ndarray, tiles: np.ndarray, size: tuple
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each object once: the detections that make it up, of which the first names it; and its box.

    An object that one tile holds whole is taken from there. Any other is joined from its pieces.

    Args:
        kinds: Only detections of one kind can be one object.
        tiles: Of each detection.
        size: The photo's width and height.
    """
    margins = AT_BORDER * np.tile(tiles[:, 2:] - tiles[:, :2], 2) + 1
    is_cut = ((np.abs(boxes - tiles) <= margins) & (tiles != (0, 0, *size))).any(1)
    free = np.ones(len(boxes), bool)
    for best in np.lexsort((-scores, is_cut)).tolist():
        if not free[best]:
            continue
        free[best], pieces = False, [best]
        for piece in pieces:
            others = np.flatnonzero(free & (kinds == kinds[best]) & (tiles != tiles[piece]).any(1))
            same = others[_agreement(boxes[piece], tiles[piece], boxes[others], tiles[others])]
            free[same] = False
            pieces += same.tolist() if is_cut[best] else []
        yield pieces, np.concatenate([boxes[pieces, :2].min(0), boxes[pieces, 2:].max(0)])


SAME_OBJECT = 0.5  # IoU; what the detectors' own NMS takes for one object within a class


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """``[R]`` IoUs."""
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return shared / (areas - shared).clip(1e-6)


def best_apart(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray | None = None,
    iou_threshold: float = SAME_OBJECT,
    limit: int = -1,
) -> list[int]:
    """Greedy NMS, within each class if there are ``labels``."""
    labels = np.zeros(len(scores)) if labels is None else labels
    kept, dropped = list[int](), np.zeros(len(scores), bool)
    for index in np.argsort(-scores, kind="stable").tolist():
        if len(kept) == limit:
            break
        if not dropped[index]:
            kept.append(index)
            alike = np.flatnonzero(labels == labels[index])
            dropped[alike] |= overlaps(boxes[index], boxes[alike]) > iou_threshold
    return kept


BEYOND_THE_EDGE = (124, 116, 104)  # ImageNet's mean colour


SMALLEST_CROP = 32  # pixels of the photo


CONTEXT = 1.2  # a crop's side, over its box's longer side


def square_crops(rgb: np.ndarray, boxes: np.ndarray, size: int) -> np.ndarray:
    """``[N, 4, S, S]``: red, green and blue from 0 to 255, and 1 where the box is."""
    centres = np.abs((np.arange(size) + 0.5) / size - 0.5)
    crops = np.empty((len(boxes), 4, size, size), np.float32)
    for crop, (x1, y1, x2, y2) in zip(crops, boxes.tolist(), strict=True):
        side = round(max(SMALLEST_CROP, CONTEXT * max(x2 - x1, y2 - y1)))
        left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
        inside = rgb[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
        square = Image.new("RGB", (side, side), BEYOND_THE_EDGE)
        if inside.size:
            square.paste(Image.fromarray(inside.astype(np.uint8)), (max(-left, 0), max(-top, 0)))
        scaled = square.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2)
        crop[:3] = np.asarray(scaled).transpose(2, 0, 1)
        across, down = (centres <= max(x / side / 2, 1 / size) for x in (x2 - x1, y2 - y1))
        crop[3] = down[:, None] & across
    return crops


RUNNER_UP = 1e-4  # the lowest score that is reported as one


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def pasted(outline: np.ndarray, box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """``[H, W]`` booleans, of a small square of probabilities that is stretched over the box."""
    spans, weights = [], []
    for start, end, side in zip(box[1::-1], box[:1:-1], shape, strict=True):
        spans.append(span := slice(max(int(start) - 1, 0), min(int(end) + 2, side)))
        places = (np.arange(span.start, span.stop) + 0.5 - start) / max(end - start, 1e-6)
        distances = np.abs(places[:, None] * len(outline) - 0.5 - np.arange(len(outline)))
        weights.append((1 - distances).clip(0).astype("f"))
    mask = np.zeros(shape, bool)
    mask[tuple(spans)] = weights[0] @ outline @ weights[1].T >= 0.5
    return mask


class OnnxDetector(OnnxModel):
    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--threshold", type=float, help="default: that of model.json")
        parser.add_argument("--all-classes", action="store_true", help="not only an object's best")
        parser.add_argument("--masks", action="store_true", help="as COCO's run lengths")
        parser.add_argument("--tile", type=int, metavar="PIXELS", help="for a large photo")

    def predict(
        self,
        image: Any,
        threshold: float | None = None,
        all_classes: bool = False,
        masks: bool = False,
        tile: int | None = None,
    ) -> list[dict[str, Any]]:
        """Each object's ``name``, ``score`` and ``box`` (x1, y1, x2, y2), best first.

        Args:
            all_classes: Report an object under every class that passes, with no runner-up.
            masks: Add ``mask``, ``[H, W]`` booleans, if the model outlines.
            tile: Predict by overlapping tiles of this side; by default that of training, if any.
        """
        height, width = (rgb := self.read(image)).shape[:2]
        tiles, found = [], []
        for x1, y1, x2, y2 in tiles_of(
            width, height, tile or self.settings["tile"] or max(rgb.shape)
        ):
            for each in self._detect(rgb[y1:y2, x1:x2], threshold, all_classes):
                found.append(each | {"box": each["box"] + np.array([x1, y1] * 2, "f")})
                tiles.append((x1, y1, x2, y2))
        if not found:
            return []
        boxes, scores, names = (
            np.array([x[key] for x in found]) for key in ("box", "score", "name")
        )
        kinds, objects = names if all_classes else np.zeros(len(found)), []
        for pieces, box in whole_objects(boxes, scores, kinds, np.array(tiles), (width, height)):
            objects.append(whole := found[pieces[0]] | {"box": box.tolist()})
            if whole.pop("outline") is not None and masks:
                parts = (pasted(found[x]["outline"], boxes[x], (height, width)) for x in pieces)
                whole["mask"] = np.any(list(parts), axis=0)
        return sorted(objects, key=lambda each: -each["score"])

    def _detect(self, rgb: np.ndarray, threshold: float | None, all_classes: bool) -> list[dict]:
        images = self.preprocess(rgb)
        boxes, scores, *outlines = self.sessions["model"].run(None, {"images": images})
        boxes = boxes / np.tile(np.divide(images.shape[:1:-1], rgb.shape[1::-1]), 2).astype("f")
        threshold = self.settings["threshold"] if threshold is None else threshold
        if "namer" in self.sessions:
            self._name(rgb, boxes, scores, 0.999 * threshold)
        floor = 0.999 * threshold if all_classes else min(0.999 * threshold, RUNNER_UP)
        rows, labels = np.nonzero(scores[:, :-1] > floor)
        kept = best_apart(boxes[rows], scores[rows, labels], labels, **self.settings["nms"])
        rows, labels = rows[kept], labels[kept]
        boxes, scores, objects = boxes[rows], scores[rows, labels], []
        for index in range(len(rows)) if all_classes else best_apart(boxes, scores):
            if (score := float(scores[index])) < threshold:
                break
            box = boxes[index]
            found = {"name": self.classes[labels[index]], "score": score, "box": box}
            rivals = (overlaps(box, boxes) > SAME_OBJECT) & (labels != labels[index])
            for second in () if all_classes else np.flatnonzero(rivals & (scores <= score))[:1]:
                found["second_name"] = self.classes[labels[second]]
                found["second_score"] = float(scores[second])
            objects.append(found | {"outline": outlines[0][rows[index]] if outlines else None})
        return objects

    def _name(self, rgb: np.ndarray, boxes: np.ndarray, scores: np.ndarray, lowest: float) -> None:
        """Joins the namer's opinion into ``scores``. No class scores above its object."""
        namer, objectness = self.settings["namer"], 1 - scores[:, -1]
        left = np.flatnonzero(objectness > max(namer["min_objectness"], lowest))
        if not len(left):
            return
        objects = boxes[left][best_apart(boxes[left], objectness[left], limit=namer["max_objects"])]
        crops = square_crops(rgb, objects, namer["crop_size"])
        (named,) = self.sessions["namer"].run(None, {"crops": crops, "boxes": objects})
        for box, logits in zip(objects, named, strict=True):
            same = overlaps(box, boxes[left]) > SAME_OBJECT
            rows, left = left[same], left[~same]
            detected = np.log(scores[rows, :-1].clip(np.finfo("f").tiny))
            joined = detected + namer["weight"] * (logits - detected)
            # The namer alone gives their share to classes that the detector was not trained on.
            joined[:, new := namer["untaught"]] = np.finfo("f").min / 2
            shares = softmax(logits)[new]
            joined = softmax(joined) * (1 - shares.sum())
            joined[:, new] = shares
            scores[rows, :-1] = objectness[rows, None] * joined


Model = OnnxDetector

if __name__ == "__main__":
    Model.main()
