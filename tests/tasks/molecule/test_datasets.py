import functools
import shutil
import sys
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.logging import MMLogger

from reot_mm import OGBMolecules, SmilesCSV
from reot_mm.data.labelled_smiles import read_labelled
from reot_mm.data.scaffold_split import scaffold_split
from tests import helpers
from tests.helpers import run
from tests.tasks.molecule.molecules import ROWS, csv_text

TASKS = ["amine", "halide"]


def contents(dataset):
    return [[each.tolist() for _, each in sorted(graph)] for graph in dataset.graphs]


def from_csv(path, split="train", **settings):
    return SmilesCSV(str(path), split, TASKS, **dict(split_column="set") | settings)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_ogb_files_and_a_csv_give_the_same_graphs_and_labels(ogb_folder, csv_file, split):
    before = sorted(ogb_folder.rglob("*"))
    dataset = OGBMolecules("ogbg-moltox21", split, str(ogb_folder.parent))
    assert contents(dataset) == contents(from_csv(csv_file, split))
    expected = [[a, -100 if b == "" else b] for _, a, b, each in ROWS if each == split]
    assert dataset.labels.tolist() == expected
    assert dataset.metainfo["tasks"] == tuple(TASKS)
    assert sorted(ogb_folder.rglob("*")) == before


@pytest.fixture
def server(tmp_path):
    (folder := tmp_path / "served").mkdir()
    with helpers.served(folder) as address:
        yield folder, f"{address}/tox21.zip"


def test_a_download_is_whole_or_absent(ogb_folder, server, tmp_path, monkeypatch):
    served, url = server
    root = tmp_path / "fresh"
    load = functools.partial(OGBMolecules, "ogbg-moltox21", "val", str(root), url=url)
    with pytest.raises(OSError, match=r"Could not download .*404"):
        load()
    shutil.copytree(ogb_folder, served / "tox21")
    shutil.make_archive(served / "tox21", "zip", served, "tox21")
    whole = (served / "tox21.zip").read_bytes()
    (served / "tox21.zip").write_bytes(whole[:-100])
    with pytest.raises(OSError, match="Could not download"):
        load()
    assert not (root / "ogbg_moltox21").exists()
    (served / "tox21.zip").write_bytes(whole)
    assert len(load()) == 13
    (served / "tox21.zip").unlink()
    assert len(load()) == 13


@pytest.mark.parametrize("name", ["raw/edge-feat", "raw/graph-label", "split/scaffold/train"])
def test_a_damaged_folder_is_named_and_kept(ogb_folder, name):
    path = ogb_folder / f"{name}.csv.gz"
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match="is damaged"):
        OGBMolecules("ogbg-moltox21", "train", str(ogb_folder.parent))
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"{name}.csv.gz is missing"):
        OGBMolecules("ogbg-moltox21", "train", str(ogb_folder.parent))
    assert (ogb_folder / "raw/edge.csv.gz").exists()


def test_a_regression_set_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"ogbg-molbace.*got 'ogbg-molesol'"):
        OGBMolecules("ogbg-molesol", "train", str(tmp_path), download=False)


@pytest.mark.one_stack
def test_ogb_starts_no_version_check():
    code = "from reot_mm import OGBMolecules; import ogb; print(ogb.version.check_outdated)"
    assert run(sys.executable, "-c", code).split()[-1] == "None"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(";1;", ";1,0;"),
        lambda text: text.replace(",", "\t"),
        lambda text: 'Assay 7, "draft\nSMILES,,,\n\n' + text.replace("\n", "\n\n") + ",,,\n",
        lambda text: text.replace("smiles,amine", " SMILES , Amine").replace("train", "Train"),
        lambda text: text.replace(",,", ",NA,").replace("\n", ",,\n").replace(",0,", ",FALSE,"),
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_files_as_people_save_them(csv_file, tmp_path, resave):
    (tmp_path / "resaved.csv").write_bytes(resave(csv_text()).encode())
    assert contents(from_csv(tmp_path / "resaved.csv")) == contents(from_csv(csv_file))


def test_unusable_rows_are_logged_with_their_lines(csv_file, capsys):
    bad = ["C1CC,1,0", "CC O,1,0", ",1,0", "CN(C)(C)(C)C,1,0", "CC,1,0,0", "CC,,", "CC\u03b1,1,0"]
    csv_file.write_text("title\n\n" + csv_text() + "".join(f"{each},train\n" for each in bad))
    MMLogger.get_instance("unusable rows")
    assert len(from_csv(csv_file)) == sum(row[3] == "train" for row in ROWS)
    log = capsys.readouterr().out
    reasons = ["syntax", "syntax", "no SMILES", "valence", "5 cells", "no label", "syntax"]
    for line, reason in enumerate(reasons, start=len(ROWS) + 4):
        assert reason in log.partition(f"line {line} ")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"smiles,amine,halide,set\nCC,0.7,1,train\n", "line 2 has amine '0.7'"),
        (b"smiles,amine,halide,set\nCC,-1,1,train\n", "line 2 has amine '-1'"),
        (b"smiles,amine,halide,set\nCC,0,1,holdout\n", "line 2 has set 'holdout'"),
        (b"smiles,amine,halide,set\nCC,0,1,test\n", "train split .* is empty"),
        (b'smiles,amine,halide,set\nCC,"0,1,test\nC,0,1,val\n', "line 2: .* quotation"),
        (b"smiles,amine,halide,set\nCC,0,1,\xe9\n", "line 2: not UTF-8"),
        (b"smiles,amine,amine,halide\nCC,0,1,1\n", "2 columns named 'amine'"),
        (b"smiles,amines\nCC,0\n", "no column 'amine'. Its columns are smiles, amines"),
        (b"smiles,amine,halide\n", "no rows"),
        (b"", "no header"),
    ],
)
def test_refusals(csv_file, data, message):
    csv_file.write_bytes(data)
    with pytest.raises(ValueError, match=message):
        from_csv(csv_file)


def test_labels_may_be_words(csv_file):
    csv_file.write_text("smiles,y\nCC,Active\nCO,inactive\n")
    file = read_labelled(csv_file, "smiles", ["y"], ("inactive", "active"))
    assert file.labels.tolist() == [[1], [0]]


@given(st.lists(st.integers(0, 60).map(str), min_size=1, max_size=200), st.integers(0, 9))
def test_a_scaffold_stays_in_one_split_whatever_the_order(scaffolds, seed):
    splits = scaffold_split(scaffolds, (0.6, 0.2, 0.2), seed)
    assert len(set(zip(scaffolds, splits, strict=True))) == len(set(scaffolds))
    assert scaffold_split(scaffolds[::-1], (0.6, 0.2, 0.2), seed) == splits[::-1]
    assert max(splits.count("val"), splits.count("test")) <= 0.2 * len(splits) + 0.5


def test_the_seed_draws_the_split():
    scaffolds = list(map(str, range(100)))
    first, second = (scaffold_split(scaffolds, (0.7, 0.2, 0.1), seed) for seed in (0, 1))
    assert first != second and Counter(first) == Counter(second) == dict(train=70, val=20, test=10)


def test_real_sets(real_data):
    for name, shares in dict(bbbp=(0.839, 0.407, 0.529), bace=(0.397, 0.861, 0.533)).items():
        parts = [
            OGBMolecules(f"ogbg-mol{name}", split, str(real_data / "ogb"), download=False)
            for split in ("train", "val", "test")
        ]
        assert [each.labels.mean() for each in parts] == pytest.approx(shares, abs=1e-3)
    file = read_labelled(real_data / "moleculenet/BBBP.csv", "smiles", ["p_np"])
    assert (len(file.rows), len(file.faults)) == (2039, 11)
    graph = parts[0][0]
    assert torch.equal(graph.edge_index[0, ::2], graph.edge_index[1, 1::2])
