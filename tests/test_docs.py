import argparse
import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import mmengine.registry
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import BaseDataset
from mmengine.registry import DATASETS, MODELS
from PIL import Image

import reot_mm
from benchmarks import tables
from reot_mm import losses, tasks
from reot_mm.cli import COMMANDS
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import find_config
from tests.helpers import ROOT, run, saved, write_class_folders
from tests.runtime.toy import ToyModel

FILES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]
PAGES = {path: path.read_text(encoding="utf-8") for path in FILES}
KINDS = ("MODELS", "HOOKS", "METRICS", "DATASETS", "DATA_SAMPLERS", "TRANSFORMS", "OPTIM_WRAPPERS")
REGISTERED = {
    name
    for kind in KINDS
    for name, part in getattr(mmengine.registry, kind).module_dict.items()
    if part.__module__.startswith("reot_mm")
}


def blocks(language):
    return [
        each
        for text in PAGES.values()
        for each in re.findall(f"```{language}\n(.*?)```", text, re.S)
    ]


PROGRAMS = [each for each in blocks("python") if each.startswith(("import ", "from "))]


def test_the_reference_has_exactly_the_registered_names():
    table = [
        line for line in PAGES[ROOT / "docs/reference.md"].splitlines() if line.startswith("|")
    ]
    assert set(re.findall(r"`(\w+)`", "".join(table))) == REGISTERED


def test_config_snippets_load_and_name_our_parts():
    configs = [each for each in blocks("python") if each not in PROGRAMS]
    assert len(configs) > 5 and not blocks("py")
    for snippet in configs:
        assert Config.fromstring(snippet, ".py")
        assert set(re.findall(r"type=.(\w+)", snippet)) <= REGISTERED


def program(word):
    (found,) = (each for each in PROGRAMS if word in each)
    return found


def test_every_program_has_a_test_here():
    words = "sinkhorn( linear_ramp MaskRCNN reot_mm.init shipped.predict .stream DetInferencer"
    assert set(map(program, [*words.split(), "HalfPrior", "Tagger"])) == set(PROGRAMS)


@pytest.mark.parametrize("word", ["sinkhorn(", "linear_ramp", "MaskRCNN"])
def test_programs_that_check_themselves(word):
    exec(program(word), {})


@pytest.mark.one_stack
def test_from_photos_to_onnx(tmp_path):
    write_class_folders(tmp_path / "photos", dict(healthy=30, rust=12, scab=5))
    # The classes differ by colour and the photos by noise, which a JPEG would smooth away.
    shutil.copy(tmp_path / "photos/healthy/0.png", tmp_path / "photo.jpg")
    printed = run(sys.executable, "-c", program("reot_mm.init"), cwd=tmp_path).splitlines()
    assert printed[0] in PAGES[ROOT / "docs/api.md"] and printed[-1].startswith("healthy ")
    assert run(sys.executable, "-c", program("shipped.predict"), cwd=tmp_path).startswith(
        "healthy "
    )


@pytest.mark.one_stack
def test_a_detector_in_python_and_in_the_toolkit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0/detector", tmp_path / "copy"))
    model = reot_mm.load("config.py", "epoch_25.pth")
    shutil.rmtree("shipped")
    model.export("shipped")
    shutil.copytree("shipped", "detector")
    Path("photos").mkdir()
    Image.open(shutil.copy("val0.png", "photos")).save("photo.jpg", quality=100)
    exec(program(".stream"), {})
    (found,) = model.predict("photos", threshold=0.3)
    assert capsys.readouterr().out.count("val0.png") == len(found) > 0
    code = f"{program('DetInferencer')}print(found[0]['labels'][0])"
    assert run(sys.executable, "-c", code).split()[-1] == str(
        model.predict("photo.jpg")[0].labels[0]
    )


class Sentences(BaseDataset):
    def load_data_list(self):
        return [dict(labels=[0, 0, 0, 1]), dict(labels=[0, 0, 0, 2]), dict(labels=[0, 0, 0, 1])]

    def __getitem__(self, index):
        return dict(labels=torch.tensor(self.get_data_info(index)["labels"]))


class WordTagger(ToyModel):
    def __init__(self, tag_head):
        super().__init__(tag_head["loss"])

    def forward(self, labels, mode):
        return super().forward(torch.cat(labels), mode)


def test_the_contributors_recipes_train_together(tmp_path, monkeypatch):
    for registry, part in ((MODELS, WordTagger), (DATASETS, Sentences)):
        monkeypatch.setattr(registry, "_module_dict", registry.module_dict | {part.__name__: part})
    exec(program("HalfPrior"), made := {"__name__": __name__})
    monkeypatch.setattr(losses, "LOSSES", (*losses.LOSSES, made["HalfPriorLoss"]))
    exec(program("Tagger"), made)
    monkeypatch.setattr(tasks, "FAMILIES", [made["Tagger"](), *tasks.FAMILIES])
    settings = dict(
        model=dict(type="WordTagger", tag_head=dict(loss=dict(type="SoftmaxCrossEntropyLoss"))),
        train_dataloader=dict(
            dataset=dict(type="Sentences"), batch_size=3, sampler=dict(type="DefaultSampler")
        ),
        train_cfg=dict(by_epoch=True, max_epochs=60),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=2.0)),
        default_hooks=dict(checkpoint=dict(type="CheckpointHook", interval=60)),
    )
    config = saved(Config(settings), tmp_path)
    trained = reot_mm.train(config, loss="half_prior", work_dir=tmp_path / "work")
    bias = read_checkpoint(str(trained.checkpoint))["state_dict"]["bias"]
    # Half of the log of the counts 9, 2 and 1 is left for the model to learn.
    assert (bias - bias[2]).exp().tolist() == pytest.approx([3, 2**0.5, 1], rel=0.01)


def test_commands_take_their_flags_and_name_shipped_configs():
    lines = [line for each in blocks("sh") for line in each.replace("\\\n", " ").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("reot ")]
    assert {name for name, *_ in commands} >= COMMANDS.keys() - {"demo"}
    for name, *words in commands:
        importlib.import_module(f"reot_mm.cli.{name}").add_arguments(
            parser := argparse.ArgumentParser()
        )
        parser.parse_args(words)
        for word in words:
            if re.match(r"(resnet|gcn|mask-rcnn).*_", word):
                find_config(word)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", PAGES[target], re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]


def tables_on(page):
    return re.findall(r"(?:^\|.*\|\n)+", PAGES[ROOT / page], re.M)


def test_the_results_are_the_tables_of_the_kept_files():
    kept = [f"{tables.table(path.stem)}\n" for path in tables.FOLDER.glob("*.json")]
    assert sorted(tables_on("docs/results.md")) == sorted(kept) and kept


def test_the_readme_repeats_only_figures_of_the_results():
    means = re.findall(r"\| (\d+\.\d)", "".join(tables_on("docs/results.md")))
    repeated = re.findall(r"\d+\.\d+", "".join(tables_on("README.md")))
    assert repeated and set(repeated) <= set(means)
