"""Everything that a user's program or config can name."""

import argparse
import importlib
import inspect

import mmengine.registry

import reot_mm
import reot_mm.core
from reot_mm.cli import COMMANDS
from tests.helpers import ROOT

KINDS = ("MODELS", "HOOKS", "METRICS", "DATASETS", "DATA_SAMPLERS", "TRANSFORMS", "OPTIM_WRAPPERS")


def registered():
    return {
        name: kind
        for kind in KINDS
        for name, part in getattr(mmengine.registry, kind).module_dict.items()
        if part.__module__.startswith("reot_mm")
    }


def arguments_of(part):
    """Each argument of ours with its default, and its place if it can be given by position."""
    owners = [each for each in getattr(part, "__mro__", ()) if "reot_mm" in each.__module__]
    functions = [vars(each)["__init__"] for each in owners if "__init__" in vars(each)]
    found = {}
    for depth, function in enumerate(functions if inspect.isclass(part) else [part]):
        parameters = inspect.signature(function).parameters.values()
        for place, each in enumerate(parameters):
            if each.name != "self" and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                default = "required" if each.default is each.empty else repr(each.default)
                positional = depth == 0 and each.kind != each.KEYWORD_ONLY
                found.setdefault(each.name, f"{default} at {place}" if positional else default)
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            break
    return found


def flags_of(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"reot_mm.cli.{command}").add_arguments(parser)
    positionals = [each for each in parser._actions if not each.option_strings]
    flags = {flag: each for each in parser._actions for flag in each.option_strings}
    flags |= {f"argument {place}": each for place, each in enumerate(positionals)}
    return {flag: f"{each.nargs} values, default {each.default}" for flag, each in flags.items()}


def surface():
    found = {f"reot {command}": flags_of(command) for command in COMMANDS}
    for name, kind in registered().items():
        found[f"{kind}.{name}"] = arguments_of(getattr(reot_mm, name))
    for name in reot_mm.core.__all__:
        found[f"core.{name}"] = arguments_of(getattr(reot_mm.core, name))
    configs = (path.relative_to(ROOT).as_posix() for path in ROOT.glob("configs/*/*.py"))
    return found | {path: {} for path in configs}
