import hashlib
import pickle
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmpretrain.datasets import CIFAR10, CIFAR100
from mmpretrain.datasets.utils import extract_archive

from benchmarks.classifiers import cifar_folders
from reot_mm import (
    CIFAR10LT,
    CIFAR100LT,
    ClassFolders,
    ImageList,
    ImageNetLT,
    INaturalist2018,
    ShiftAndFlip,
)
from tests.helpers import write_class_folders


def entries(dataset):
    samples = map(dataset.get_data_info, range(len(dataset)))
    return [(sample["img_path"], sample["gt_label"]) for sample in samples]


def test_class_folders_skip_strays_and_decode_as_the_stock_loader(tmp_path):
    write_class_folders(tmp_path, {"10": 1, "2": 1, "été chaud": 2})
    clean = entries(ClassFolders(str(tmp_path)))
    assert [label for _, label in clean] == [0, 1, 2, 2]
    for stray in (
        ".ipynb_checkpoints/a.png",
        "__MACOSX/2/a.png",
        "2/._0.png",
        "2/Thumbs.db",
        "a.txt",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not an image")
    cached = ClassFolders(str(tmp_path), in_memory=True)
    assert entries(cached) == clean and cached.CLASSES == ("10", "2", "été chaud")
    loaded = LoadImageFromFile()(dict(img_path=clean[3][0]))
    np.testing.assert_array_equal(cached[3]["img"], loaded["img"])


def test_named_classes_keep_their_labels_when_a_folder_is_missing(tmp_path):
    write_class_folders(tmp_path, dict(a=1, c=1))
    assert ClassFolders(str(tmp_path), classes=["c", "b", "a"]).get_gt_labels().tolist() == [2, 0]
    with pytest.raises(ValueError, match="c is not in `classes`"):
        ClassFolders(str(tmp_path), classes=["a"])


@pytest.mark.parametrize("contents", [b"", b"not an image"])
def test_a_corrupt_image_is_named(tmp_path, contents):
    write_class_folders(tmp_path, dict(a=1))
    (tmp_path / "a/bad.png").write_bytes(contents)
    with pytest.raises(ValueError, match=r"bad\.png is not a whole image"):
        ClassFolders(str(tmp_path), in_memory=True)


@pytest.mark.parametrize(
    "text",
    [
        "train/a 1.jpg 0\nval/é.jpg 999\n",
        "\ufefftrain/a 1.jpg 0\r\n\r\nval/é.jpg 999",
        "\n train/a 1.jpg\t0 \rval/é.jpg   999\n\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    expected = [(f"{tmp_path}/train/a 1.jpg", 0), (f"{tmp_path}/val/é.jpg", 999)]
    assert entries(ImageNetLT(data_root=str(tmp_path), ann_file="list.txt")) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a.jpg 0\n\nb.jpg\n", "line 3: expected two columns, a path"),
        (b"a.jpg 1000\n", "line 1: .* from 0 to 999"),
        (b"a.jpg -1\n", "line 1"),
        ("é.jpg 0".encode("cp1252"), "not UTF-8"),
        (b"\n", "lists no images"),
    ],
)
def test_faulty_lists_name_the_line(tmp_path, contents, message):
    (tmp_path / "list.txt").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        ImageNetLT(ann_file=str(tmp_path / "list.txt"))


def test_the_public_lists(real_data):
    validation = ImageNetLT(str(real_data / "imagenet_lt/ImageNet_LT_val.txt"), data_root="root")
    assert np.bincount(validation.get_gt_labels()).tolist() == [20] * 1000
    assert entries(validation)[0] == ("root/train/n01440764/n01440764_762.JPEG", 0)
    head = str(real_data / "inat2018/iNaturalist18_train_head.txt")
    assert entries(INaturalist2018(head)) == entries(ImageList(head))
    assert INaturalist2018(head).get_cat_ids(0) == [7477]


def write_archive(stock, root, classes, monkeypatch):
    """An archive in the official format, 20 images a class, whose checksums we make official."""
    folder = root / stock.base_folder
    folder.mkdir(parents=True)

    def dump(name, contents):
        (folder / name).write_bytes(pickle.dumps(contents))
        return hashlib.md5((folder / name).read_bytes()).hexdigest()

    labels = np.arange(20 * classes) % classes
    key = "labels" if stock is CIFAR10 else "fine_labels"
    batch = {"data": labels[:, None].repeat(3072, 1).astype(np.uint8), key: labels.tolist()}
    for split in ("train_list", "test_list"):
        monkeypatch.setattr(stock, split, [[split, dump(split, batch)]])
    names = {stock.meta["key"]: [f"class {label}" for label in range(classes)]}
    monkeypatch.setitem(stock.meta, "md5", dump(stock.meta["filename"], names))
    with tarfile.open(root / stock.filename, "w:gz") as archive:
        archive.add(folder, stock.base_folder)
    shutil.rmtree(folder)
    checksum = hashlib.md5((root / stock.filename).read_bytes()).hexdigest()
    monkeypatch.setattr(stock, "tgz_md5", checksum)


@pytest.mark.parametrize(
    ("ours", "stock", "classes"), [(CIFAR10LT, CIFAR10, 10), (CIFAR100LT, CIFAR100, 100)]
)
def test_cifar_from_its_archive(tmp_path, monkeypatch, ours, stock, classes):
    write_archive(stock, tmp_path, classes, monkeypatch)
    settings = dict(data_root=str(tmp_path), download=False)
    training = ours(imbalance=10, **settings)
    counts = np.bincount(training.get_gt_labels())
    assert (len(counts), counts[0], counts[-1]) == (classes, 20, 2)
    assert (training[17]["img"] == training[17]["gt_label"]).all()
    assert len(ours(imbalance=1, split="test", **settings)) == 20 * classes

    (tmp_path / stock.base_folder / "train_list").write_text("damaged")
    with pytest.raises(ValueError, match="train_list is not the official file"):
        ours(imbalance=10, **settings)


def test_shift_and_flip_gives_every_padded_crop_and_its_mirror():
    np.random.seed(0)
    image = np.arange(1, 17, dtype=np.uint8).reshape(4, 4, 1)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    crops = [padded[y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    expected = {each.tobytes() for crop in crops for each in (crop, crop[:, ::-1])}
    assert {ShiftAndFlip(1)(dict(img=image))["img"].tobytes() for _ in range(300)} == expected


def test_runs_that_start_together_unpack_cifar_once(tmp_path, monkeypatch):
    write_archive(CIFAR10, tmp_path, 10, monkeypatch)
    with (
        patch("reot_mm.tasks.classifier.cifar.extract_archive", wraps=extract_archive) as unpack,
        ThreadPoolExecutor(4) as pool,
    ):
        sets = pool.map(lambda _: CIFAR10LT(1, data_root=str(tmp_path), download=False), range(4))
        assert list(map(len, sets)) == [200] * 4 and unpack.call_count == 1


def test_the_benchmarks_folders_hold_the_long_tailed_set(tmp_path, monkeypatch):
    monkeypatch.setattr(cifar_folders, "IMBALANCE", 10)
    (tmp_path / "cifar10").mkdir()
    write_archive(CIFAR10, tmp_path / "cifar10", 10, monkeypatch)
    cifar_folders.main(10, tmp_path)
    train, test = (ClassFolders(f"{tmp_path}/cifar10_lt10/{split}") for split in ("train", "test"))
    assert np.bincount(train.get_gt_labels())[[0, -1]].tolist() == [20, 2] and len(test) == 200
