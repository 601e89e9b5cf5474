"""What `reot predict` and `reot export` have done, in sentences."""

from collections.abc import Iterator

from reot_mm.tasks.prediction_files import Written
from reot_mm.workflows.export import Export
from reot_mm.workflows.find_rare import RareImages


def describe_written(written: Written, all_classes: bool) -> str:
    if written.objects is None:
        return f"{written.predicted:,} of {written.inputs:,} {written.what}."
    skipped = written.inputs - written.predicted
    return (
        f"{written.objects:,} {'detections' if all_classes else 'objects'} in "
        f"{written.with_objects:,} of {written.predicted:,} {written.unit}, at {written.threshold}."
    ) + (f" {skipped:,} more could not be read." if skipped else "")


def describe_rare(found: RareImages) -> str:
    rare = f"the {found.classes} classes with at most {found.limit} training {found.unit}"
    return (
        f"{len(found.picks):,} of {found.searched:,} images, for {', '.join(found.asked) or rare}."
    ) + (f" Copies skipped: {found.copies:,}; see --copies." if found.copies else "")


def describe_export(export: Export) -> Iterator[str]:
    images = f"{export.test_images} test images"
    images = images if export.test_images else "random pixels, since the test images are not here"
    if not export.bits:
        yield f"Without this plugin, the toolkit's inferencer predicts the same on {images}."
    if export.onnx_error is not None:
        yield f"In float32, ONNX Runtime's scores are within {export.onnx_error:.1g} of PyTorch's."
    if export.bits == 16:
        yield f"The weights are stored in 16 bits, which changes no answer on {images}."
    elif export.bits:
        yield f"The weights keep 32 bits, since 16 would change an answer on {images}."
    elif export.tile:
        yield f"The inferencer does not cut tiles: give it tiles of {export.tile} pixels."
    if export.needs_decoder:
        yield "Read images with its decoder.py: the toolkit's own loader lacks the value_range."
    yield f"Wrote {', '.join(export.files)} in {export.folder}: {export.megabytes:,.0f} MB"
