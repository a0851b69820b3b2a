"""Reads and writes safetensors with NumPy alone, independently of the C code."""

import json
import struct
from pathlib import Path

import numpy as np

DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "U32": "<u4", "U8": "u1"}


def parse(data):
    """Return the tensors and the metadata in a file's bytes."""
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + size])
    metadata = header.pop("__metadata__", {})
    tensors = {}
    for name, entry in header.items():
        begin, end = (8 + size + offset for offset in entry["data_offsets"])
        flat = np.frombuffer(data[begin:end], DTYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"]).copy()
    return tensors, metadata


def load(path):
    return parse(Path(path).read_bytes())


def save(path, tensors):
    """The data starts at an odd offset, which the format allows. uint16 arrays count as BF16."""
    names = {np.dtype(code): name for name, code in DTYPES.items()}
    header, offset = {}, 0
    for name, array in tensors.items():
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (len(text) % 2 == 0)
    data = b"".join(array.tobytes() for array in tensors.values())
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
