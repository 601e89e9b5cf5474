"""Moves the weights of an export's graphs into one file, where each stands once."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

WEIGHTS = "weights.bin"
LARGE = 4096  # numbers. Smaller tensors, such as biases, stay in their graph as they are
ALIGNMENT = 64  # bytes


def write_shared(graphs: Sequence[Path], out: Path, halved: bool) -> None:
    """Writes them anew in ``out``. ``halved`` weights take 16 bits, and load as float32."""
    import onnx

    places: dict[bytes, int] = {}
    with (out / WEIGHTS).open("wb") as file:
        for path in graphs:
            model, casts = onnx.load(path), []
            for tensor in model.graph.initializer:
                values = onnx.numpy_helper.to_array(tensor)
                if values.dtype != np.float32 or values.size < LARGE:
                    continue
                if halved and np.abs(values).max() < np.finfo(np.float16).max:
                    values, name = values.astype(np.float16), tensor.name
                    tensor.name, tensor.data_type = f"{name}.16", onnx.TensorProto.FLOAT16
                    casts.append(
                        onnx.helper.make_node(
                            "Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT
                        )
                    )
                if (digest := hashlib.sha256(stored := values.tobytes()).digest()) not in places:
                    places[digest] = file.tell()
                    file.write(stored + bytes(-len(stored) % ALIGNMENT))
                onnx.external_data_helper.set_external_data(
                    tensor, WEIGHTS, places[digest], len(stored)
                )
                tensor.ClearField("raw_data")
            for cast in casts:
                model.graph.node.insert(0, cast)
            (out / path.name).write_bytes(model.SerializeToString())
