"""Whatever a user does next, earlier models keep their answers, and no scored photo is learnt."""

import hashlib
import json
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import reot_mm
from reot_mm.cli import main
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.launch import build_dataset
from tests.workflows.small_models import (
    FEW_BOXES,
    SMALL,
    photo,
    photos_of,
    write_images,
    write_objects,
)

PROBE = photo(999, [0, 1])[0]


def answers(folder):
    model = reot_mm.load(folder)
    (found,) = model.predict(PROBE, **dict(threshold=0) if model.file_suffix == ".json" else {})
    return model.classes, found.names, np.round(found.scores, 4).tolist()


def digests(config, split):
    cfg = load_config(config)
    dataset = build_dataset(cfg, cfg[f"{split}_dataloader"].dataset)
    paths = (dataset.get_data_info(index)["img_path"] for index in range(len(dataset)))
    return {hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths}


class Kept:
    """A model's folder, what it answered when it was made, and all that it was trained on."""

    def __init__(self, folder, seen):
        self.folder, self.seen, self.answers = Path(folder), seen, answers(folder)
        self.threshold, self.files = reot_mm.load(folder).threshold, self.listing()

    def listing(self):
        return {x.name: x.stat().st_mtime_ns for x in self.folder.glob("*") if x.is_file()}


class Project(RuleBasedStateMachine):
    def __init__(self, has_boxes, monkeypatch, folder, done):
        super().__init__()
        monkeypatch.chdir(tempfile.mkdtemp(dir=folder))
        self.has_boxes, self.done, self.models, self.exports = has_boxes, done, [], []
        self.options = FEW_BOXES | {"optim_wrapper.optimizer.lr": 1e-5} if has_boxes else {}
        self.names, self.photos = {0: "m0", 1: "m1"}, photos_of([0, 1], 10)

    def write(self):
        shutil.rmtree("data", ignore_errors=True)
        if self.has_boxes:
            write_objects("data/labels.json", self.names, self.photos)
        else:
            write_images("data", self.names, self.photos)
        self.is_stale = True

    @initialize()
    def start(self):
        self.write()
        self.init(from_weights=False)
        self.train(resume=False)

    @rule(choice=st.integers(0, 2))
    def step(self, choice):
        """One of those that have been tried least, so that a short run meets them all."""
        steps = {
            "photos": partial(self.edit, "photos"),
            "init --weights": partial(self.init, from_weights=True),
            "train": partial(self.train, resume=False),
            "name": partial(self.edit, "name"),
            "resume": partial(self.train, resume=True),
            "init": partial(self.init, from_weights=False),
            "test": self.test_on_todays_data,
            "class": partial(self.edit, "class"),
        }
        steps |= dict(export=self.export) if self.models[1:] and not self.exports else {}
        if self.has_boxes and self.start_of and not self.is_stale:
            steps = dict(namer=self.namer) | steps
        self.done.append(name := sorted(steps, key=self.done.count)[choice])
        steps[name]()

    def edit(self, change):
        if change == "name":
            self.names[0] = f"{'az'[self.names[0] < 'z']}{len(self.done)}"  # so its label moves
        elif change == "class" and len(self.names) < 5:
            self.names[len(self.names)] = f"b{len(self.names)}"
        if change != "name":
            self.photos |= photos_of(list(self.names)[-2:], 6, len(self.photos))
        self.write()

    def init(self, from_weights):
        start = self.models[-1] if from_weights else None
        flags = dict(weights=start.folder) if start else SMALL
        reot_mm.init("data", out="mine.py", force=True, epochs=1, **flags)
        self.seen_at_start, self.start_of, self.is_stale = (
            start.seen if start else set(),
            start,
            False,
        )
        assert digests("mine.py", "val").isdisjoint(
            digests("mine.py", "train") | self.seen_at_start
        )

    def train(self, resume):
        try:
            run = reot_mm.train("mine.py", resume=resume, cfg_options=self.options)
        except (reot_mm.Refusal, FileNotFoundError):
            assert self.is_stale or resume
            return
        assert not self.is_stale or resume
        for kept in [
            each for each in self.models if each.folder.resolve() == run.work_dir.resolve()
        ]:
            if kept.answers != answers(run.work_dir) or kept.files != kept.listing():
                self.follow(kept)
        self.models.append(Kept(run.work_dir, self.seen_at_start | digests(run.config, "train")))
        assert self.is_stale or self.models[-1].answers[0] == sorted(self.names.values())

    def follow(self, kept):
        """Its folder was trained in again. Only the very same training may have replaced it."""
        moved = [x for x in kept.folder.glob("earlier/*") if answers(x) == kept.answers]
        if moved:
            kept.folder = moved[0]
        else:
            assert kept.seen >= digests("mine.py", "train")
            self.models.remove(kept)

    def namer(self):
        out = f"named{len(self.done)}"
        reot_mm.fit_namer("mine.py", self.start_of.folder, out=out, cfg_options=FEW_BOXES)
        self.models.append(Kept(out, self.seen_at_start | digests("mine.py", "train")))
        assert self.models[-1].answers[0] == sorted(self.names.values())

    def test_on_todays_data(self):
        if self.is_stale:
            self.init(from_weights=False)
        kept, options = self.models[0], [f"{key}={x}" for key, x in self.options.items()]
        flags = ["--work-dir", "tested", *["--cfg-options"] * bool(options), *options]
        main(["test", "mine.py", str(kept.folder), *flags])  # it refuses other classes
        assert reot_mm.load(kept.folder).threshold == kept.threshold

    def export(self):
        reot_mm.load(self.models[0].folder).export("shipped")
        self.exports.append(Kept("shipped", set()))
        assert self.exports[0].answers == self.models[0].answers

    @invariant()
    def earlier_models_answer_as_they_did(self):
        for kept in self.models + self.exports:
            assert answers(kept.folder) == kept.answers
            with suppress(FileNotFoundError):
                assert (
                    json.loads((kept.folder / "data.json").read_text())["train"]["classes"]
                    == kept.answers[0]
                )


@pytest.mark.one_stack
@pytest.mark.parametrize(("has_boxes", "steps"), [(False, 14), (True, 10)])
def test_any_order_of_steps_is_safe(local_weights, tmp_path, monkeypatch, has_boxes, steps):
    done = []
    limits = dict(max_examples=3, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(
        lambda: Project(has_boxes, monkeypatch, tmp_path, done),
        settings=settings(suppress_health_check=list(HealthCheck), **limits),
    )
    assert {"namer" if has_boxes else "export", "resume", "class", "test"} <= set(done)
