import argparse
import importlib
import re
import shlex

import mmengine.registry
import pytest
from mmengine.config import Config

from reot_mm.cli import COMMANDS
from reot_mm.runtime.configs import find_config
from tests.helpers import ROOT

PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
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


def test_the_reference_has_exactly_the_registered_names():
    table = [
        line for line in PAGES[ROOT / "docs/reference.md"].splitlines() if line.startswith("|")
    ]
    assert set(re.findall(r"`(\w+)`", "".join(table))) == REGISTERED


def test_python_snippets_run_and_name_our_parts():
    assert len(blocks("python")) > 5
    for snippet in blocks("python"):
        if snippet.startswith("import"):
            exec(snippet, {})
        else:
            assert Config.fromstring(snippet, ".py")
            assert set(re.findall(r"type=.(\w+)", snippet)) <= REGISTERED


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


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", PAGES[target], re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
