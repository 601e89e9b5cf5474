"""MMDetection's drawing hook decodes each file again, its own way. This gives it our pixels."""

from contextlib import AbstractContextManager
from typing import Any

from mmengine import fileio
from mmengine.runner import Runner

from reot_mm.data.decoder import read_picture
from reot_mm.data.image_loading import LoadImage, as_labelled
from reot_mm.data.wrappers import loading_steps
from reot_mm.patches import replaced


def drawn_as_loaded(runner: Runner) -> AbstractContextManager:
    """Within it, pictures of the test set show what the model saw."""
    steps = (step for _, own in loading_steps(runner.test_dataloader.dataset) for step in own)
    load = next((step for step in steps if isinstance(step, LoadImage)), None)
    stock = runner.visualizer.add_datasample

    def draw(name: str, image: Any, data_sample: Any = None, **options: Any) -> None:
        if load and (path := getattr(data_sample, "img_path", None)):
            picture = read_picture(fileio.get(path, backend_args=load.backend_args), path)
            image = as_labelled(picture, data_sample.ori_shape[::-1]).rgb(load.value_range).copy()
        stock(name, image, data_sample=data_sample, **options)

    return replaced(runner.visualizer, "add_datasample", draw)
