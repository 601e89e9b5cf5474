import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.logging import MMLogger
from mmengine.registry import MODELS
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Batch

from reot_mm import MoleculeGCN, MoleculeMetric, Refusal, load
from reot_mm.cli import main
from reot_mm.data.molecules import featurise
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.tasks.classifier import Classifier
from reot_mm.tasks.molecule.graphs import as_graph
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, free_port, logged, python_without, run, saved
from tests.tasks.molecule.molecules import ROWS

AVERAGED = [f"molecule/{key}" for key in ("roc_auc", "average_precision", "balanced_accuracy")]


def graphs(*smiles):
    return [as_graph(featurise(each)) for each in smiles]


def test_a_layer_equals_a_loop_over_the_bonds():
    gcn, (graph,) = MoleculeGCN(1, 8).eval(), graphs("CC(=O)N.[Na+]")
    conv = gcn.convs[0]
    atoms = conv.linear(gcn.atom_encoder(graph.x))
    degrees = [2, 4, 2, 2, 1]
    expected = [(atom + conv.loop_bond).relu() / d for atom, d in zip(atoms, degrees, strict=True)]
    for (j, i), bond in zip(graph.edge_index.T, conv.bond_encoder(graph.edge_attr), strict=True):
        expected[i] = expected[i] + (atoms[j] + bond).relu() / math.sqrt(degrees[i] * degrees[j])
    expected = gcn.norms[0](torch.stack(expected)).mean(0)
    torch.testing.assert_close(gcn(Batch.from_data_list([graph]))[0], expected)


def test_a_batch_of_one_ion_trains_and_batches_move_to_the_device(gcn):
    model, (ion,) = MODELS.build(with_method(gcn, "softmax").model), graphs("[Na+]")
    ion.y = torch.tensor([[1, -100]])
    assert model(**model.data_preprocessor([ion]), mode="loss")["loss"].isfinite()
    moved = model.data_preprocessor.to("meta")([ion])["graphs"]
    assert {each.device.type for _, each in moved} == {"meta"}


def test_each_task_has_its_own_prior_and_missing_labels_add_nothing(gcn):
    runner = build_runner(with_method(gcn, "balanced_softmax"))
    runner.call_hook("before_train")
    training = [row for row in ROWS if row[3] == "train"]
    counts = [[sum(row[task] == y for row in training) for y in (0, 1)] for task in (1, 2)]
    assert [task.loss_module.class_counts for task in runner.model.head.tasks] == counts
    logits, labels = torch.randn(3, 2, 2), torch.tensor([[0, 1], [1, -100], [-100, 0]])
    shifted = logits + torch.tensor(counts).log()
    expected = F.cross_entropy(shifted.flatten(0, 1), labels.flatten())
    torch.testing.assert_close(runner.model.head.loss(logits, labels), expected)


def test_a_wrong_number_of_tasks_is_refused(gcn):
    gcn.model.head.num_tasks = 1
    for method in ("reot", "softmax"):
        with pytest.raises(ValueError, match=r"Set model\.head\.num_tasks=2"):
            build_runner(with_method(gcn, method)).train()


@pytest.mark.parametrize("method", Classifier.methods)
def test_every_method_learns(gcn, method):
    gcn.train_cfg.update(max_epochs=8, val_interval=8)
    gcn.model.backbone.num_layers = 2
    gcn.optim_wrapper.optimizer.lr = 0.02
    runner = build_runner(with_method(gcn, method))
    runner.train()
    assert runner.test()["molecule/roc_auc"] > 0.9


def scores(logits, labels, **settings):
    metric = MoleculeMetric(**settings)
    metric.process(None, [dict(logits=z, labels=y) for z, y in zip(logits, labels, strict=True)])
    return {key.partition("/")[2]: value for key, value in metric.evaluate(len(labels)).items()}


@pytest.mark.parametrize(("name", "tasks"), [("moltox21", 12), ("molmuv", 17)])
def test_equals_ogbs_evaluator(name, tasks):
    from ogb.graphproppred import Evaluator

    logits, labels = (20 * torch.randn(60, tasks, 2)).round(), torch.randint(2, (60, tasks))
    labels[:, 3] = 0
    labels[torch.rand(labels.shape) < 0.3] = -100
    truth = np.where(labels < 0, np.nan, labels)
    theirs = Evaluator(f"ogbg-{name}").eval(
        dict(y_true=truth, y_pred=logits.diff()[..., 0].numpy())
    )
    ((key, expected),) = theirs.items()
    ours = scores(logits, labels)[dict(rocauc="roc_auc", ap="average_precision")[key]]
    assert ours == pytest.approx(expected, abs=1e-12)


def test_sinkhorn_removes_a_shift_that_roc_auc_cannot_see():
    labels = torch.tensor([[0], [0], [1], [1]])
    logits = torch.tensor([[[0.0, 3]], [[0, 4]], [[0, 6]], [[0, 7]]])
    assert list(scores(logits, labels).values()) == [1, 1, 0.5, 1, 0, 1]


def test_a_split_with_one_class_gives_nan_and_a_warning(gcn, csv_file, capsys):
    MMLogger.get_instance("one class")
    assert np.isnan(list(scores(torch.randn(3, 1, 2), torch.ones(3, 1)).values())).all()
    assert "lacks one of the two classes" in capsys.readouterr().out
    csv_file.write_text(csv_file.read_text().replace(",val", ",train") + "CC,0,0,val\n")
    build_runner(gcn).train()
    assert np.isnan(logged(gcn.work_dir, "molecule/roc_auc")).all()


@pytest.mark.one_stack
def test_two_ranks_validate_and_test_as_one_does(gcn, tmp_path):
    config = saved(gcn, tmp_path)
    run("bash", ROOT / "tools/dist_train.sh", config, 2, PORT=free_port())
    gcn.test_dataloader = gcn.val_dataloader  # of 13 molecules, so that one rank is padded
    validated = {key: logged(gcn.work_dir, key)[-1] for key in AVERAGED}
    alone = score_checkpoint(gcn, f"{gcn.work_dir}/epoch_2.pth")
    assert {key: alone[key] for key in AVERAGED} == pytest.approx(validated)


@pytest.mark.one_stack
def test_compare_scores_the_epoch_that_validation_chose(gcn, tmp_path):
    gcn.train_cfg.max_epochs = 4
    gcn.default_hooks.checkpoint.rule = "less"  # the worst epoch, which is not the last
    folder = tmp_path / "comparison"
    assert main(["compare", saved(gcn, tmp_path), "--seeds", "0", "--work-dir", str(folder)]) == 0
    (result,) = json.loads((folder / "comparison.json").read_text())["runs"]
    epoch = 1 + np.argmin(logged(folder / result["folder"], "molecule/roc_auc")[:4])
    assert epoch < 4 and result["weights"] == f"best_molecule_roc_auc_epoch_{epoch}.pth"
    expected = score_checkpoint(gcn, str(folder / result["folder"] / result["weights"]))
    assert result["scores"] == pytest.approx(expected)


def test_predict_writes_a_row_for_each_row(gcn, tmp_path, capsys):
    runner = build_runner(gcn)
    runner.train()
    tested = [row for row in ROWS if row[3] == "test"]
    lines = ["Name;SMILES", "=1+1;C1CC", "-2.5", *(f"é;{row[0]}" for row in tested)]
    (tmp_path / "new.csv").write_text("\n".join(lines), encoding="utf-8")
    command = ["predict", saved(gcn, tmp_path), f"{gcn.work_dir}/epoch_2.pth"]
    assert main([*command, str(tmp_path / "new.csv")]) == 0
    with (tmp_path / "new-scored.csv").open(encoding="utf-8-sig") as file:
        broken, short, *rows = csv.DictReader(file)
    assert (broken["Name"], broken["probability_amine"], short["Name"]) == ("'=1+1", "", "-2.5")
    assert broken["problem"].startswith("line 2 ") and "line 3 " in capsys.readouterr().err
    assert [(row["Name"], row["SMILES"]) for row in rows] == [("é", row[0]) for row in tested]
    auc = roc_auc_score([row[1] for row in tested], [float(r["probability_amine"]) for r in rows])
    runner.test_evaluator.metrics[0].taskwise = True
    assert auc == pytest.approx(runner.test()["molecule/roc_auc/amine"])
    assert main([*command, str(tmp_path / "new.csv")]) == 1  # its output exists

    model = load(*command[1:])
    (found,) = model.predict(tested[0][0])
    assert found.scores[found.names.index("amine")] == pytest.approx(
        float(rows[0]["probability_amine"]), abs=1e-5
    )
    with pytest.raises(Refusal, match="SMILES string, got nan"):  # as pandas reads an empty cell
        model.predict(["CCO", math.nan])


def test_training_needs_no_image_toolkit(gcn, tmp_path):
    code = f"from reot_mm.cli import main; assert main(['train', {saved(gcn, tmp_path)!r}]) == 0"
    python_without(["mmcv", "mmdet", "mmpretrain"], code)
    meta = read_checkpoint(str(Path(gcn.work_dir, "epoch_2.pth")))["meta"]
    assert meta["dataset_meta"]["tasks"] == ("amine", "halide")
