import numpy as np
import onnxruntime
import pytest
import torch

from reot_mm.tasks.onnx_files import write_graph
from reot_mm.tasks.onnx_weights import write_shared


@pytest.mark.parametrize(("halved", "largest", "size"), [(0, 1, 4), (1, 1, 2), (1, 1e6, 4)])
def test_two_graphs_share_a_weight_that_is_halved_if_it_fits(halved, largest, size, tmp_path):
    layer, rows = torch.nn.Linear(128, 64).requires_grad_(False), torch.randn(2, 128)
    layer.weight[0, 0] = largest
    steps = {"a.onnx": layer, "b.onnx": lambda x: layer(x).relu()}
    for name, step in steps.items():
        write_graph(tmp_path / name, layer, step, {"rows": rows}, ["out"], {})
    (out := tmp_path / "small").mkdir()
    write_shared([tmp_path / name for name in steps], out, halved)
    assert (out / "weights.bin").stat().st_size == 128 * 64 * size
    for name, step in steps.items():
        (found,) = onnxruntime.InferenceSession(out / name).run(None, {"rows": rows.numpy()})
        np.testing.assert_allclose(found, step(rows), rtol=1e-5, atol=2e-3 if size == 2 else 1e-5)
