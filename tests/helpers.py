import functools
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image
from selenium import webdriver

from reot_mm.cli import main
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.demo.config import digits_config

ROOT = Path(__file__).parents[1]


def tiny_detector(folder, categories, work_dir):
    cfg = digits_config(folder, categories)
    cfg.model.roi_head.bbox_head.loss_cls.type = "REOTLoss"
    cfg.default_hooks.q_scheduler = dict(type="QSchedulerHook")
    cfg.default_hooks.logger.interval = 1
    cfg.train_dataloader.batch_size = 2
    cfg.train_cfg.update(max_iters=2, val_interval=2)
    cfg.param_scheduler = None
    cfg.randomness = dict(seed=0)
    cfg.test_dataloader, cfg.test_evaluator = cfg.val_dataloader, cfg.val_evaluator
    cfg.test_cfg = dict(type="TestLoop")
    cfg.work_dir = str(work_dir)
    return Config(cfg.to_dict())


def saved(cfg, folder, name="config"):
    path = Path(folder, f"{name}.py")
    cfg.dump(str(path))
    return str(path)


def logged(work_dir, key):
    """Every value of a scalar in the work folder's logs, in order."""
    files = sorted(Path(work_dir).glob("*/vis_data/scalars.json"))
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [line[key] for line in lines if key in line]


def run(*command, cwd=None, **variables):
    env = os.environ | {"PYTHON": sys.executable} | variables
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-20000:]
    return done.stdout


def python_without(modules, code):
    """Runs code in a Python where importing the modules fails, as if they were not installed."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({list(modules)!r}))\n"
    return run(sys.executable, "-c", hide + code, cwd=ROOT)


def shipped_prediction(folder, *arguments):
    """What an export's predict.py prints, where it can import nothing but what it may need."""
    code = (
        f"import runpy; sys.argv[1:] = {list(map(str, arguments))!r}; "
        f"runpy.run_path({str(Path(folder, 'predict.py').resolve())!r}, run_name='__main__')"
    )
    code = f"import os; os.chdir({os.getcwd()!r}); {code}"
    return json.loads(python_without(["torch", "cv2", "mmcv", "mmengine", "reot_mm"], code))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def write_class_folders(root, counts, seed=0):
    """Noisy 32-pixel squares whose colour tells the class."""
    rng = np.random.default_rng(seed)
    for label, (name, count) in enumerate(counts.items()):
        (root / name).mkdir(parents=True)
        for index in range(count):
            colour = 100 + 40 * np.eye(3)[label % 3] + rng.normal(0, 14, 3)
            pixels = rng.normal(colour, 20, (32, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{index}.png")


def write_encoder(folder):
    from open_clip import CustomTextCLIP
    from safetensors.torch import save_file

    vision = dict(timm_model_name="test_vit", timm_pool="map", timm_proj="none", image_size=160)
    text = dict(context_length=24, vocab_size=28, width=16, heads=2, layers=1, pool_type="last")
    settings = dict(embed_dim=64, vision_cfg=vision, text_cfg=text | dict(no_causal_mask=True))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        save_file(CustomTextCLIP(**settings).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps(dict(model_cfg=settings)))
    letters = {x: number for number, x in enumerate("?abcdefghijklmnopqrstuvwxyz ")}
    model = dict(type="BPE", vocab=letters, merges=[], unk_token="?")
    (folder / "tokenizer.json").write_text(json.dumps(dict(version="1.0", model=model)))
    return folder


def scene(seed, size=(128, 96)):
    """Smooth like a photo, so that it survives resizing and compression."""
    pixels = np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size)


def tiny_classifier(folder, work_dir):
    cfg = load_config("resnet8_reot_20e_cifar10-lt-folders")
    cfg.model.head.num_classes = 3
    cfg.train_dataloader.batch_size = 16
    cfg.train_dataloader.dataset.data_root = str(folder)
    for loader in (cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.dataset.data_root = str(folder)
    cfg.train_cfg.update(max_epochs=1, val_interval=1)
    cfg.optim_wrapper.optimizer.lr = 0.05
    cfg.param_scheduler = None
    cfg.randomness = dict(seed=0)
    cfg.work_dir = str(work_dir)
    return cfg


def calibrated_logits(trained_on, mix, samples):
    """Bayes's own logits under one class mix, for Gaussian classes drawn with another."""
    labels = torch.multinomial(torch.as_tensor(mix), samples, replacement=True)
    points = 2 * torch.eye(len(mix))[labels] + torch.randn(samples, len(mix))
    return 2 * points + torch.tensor(trained_on).log(), labels


def edit_json(path, edit):
    contents = json.loads(path.read_bytes())
    edit(contents)
    path.write_text(json.dumps(contents))
    return contents


@contextmanager
def served(folder):
    """The address of a local web server for the folder."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with (
        http.server.HTTPServer(("127.0.0.1", 0), handler) as running,
        patch.dict(os.environ, no_proxy="127.0.0.1"),
    ):
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()


@contextmanager
def browser_at(page):
    """A narrow window of a real browser."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("install Chromium and ChromeDriver to test the page in a browser")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    offline = ["background-networking", "component-update", "sync", "quic", "gpu"]
    for flag in ("headless", "no-first-run", *(f"disable-{each}" for each in offline)):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(Path.cwd())})
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.set_window_size(500, 800)
        browser.get(page.resolve().as_uri())
        yield browser


def drafted(*arguments):
    assert main(["init", "--out", "mine.py", *map(str, arguments)]) == 0
    cfg = load_config("mine.py", dict(work_dir="work"))
    for loader in filter(
        None, map(cfg.get, ("train_dataloader", "val_dataloader", "test_dataloader"))
    ):
        loader.num_workers = 0
    return cfg


def inspected(capsys, *arguments):
    capsys.readouterr()
    main(["inspect", "--json", *map(str, arguments)])
    return json.loads(capsys.readouterr().out)["counts"]


def quick(cfg):
    cfg.train_dataloader.update(batch_size=2, num_batch_per_epoch=1)
    cfg.train_cfg.update(max_epochs=1, val_interval=1)
    cfg.param_scheduler = None
    if "roi_head" in cfg.model:
        for stage in rcnn if isinstance(rcnn := cfg.model.train_cfg.rcnn, list) else [rcnn]:
            stage.sampler.num = 4
        cfg.model.test_cfg.rpn.max_per_img = cfg.model.test_cfg.rcnn.max_per_img = 2
    cfg.default_hooks.checkpoint = None
    return cfg
