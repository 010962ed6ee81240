"""Named arrays as bytes, for the page file and the map file. Nothing is ever unpickled."""

import json
import math
import sys

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

Arrays = dict[str, np.ndarray]

MAX_UNPACKED_BYTES = 1 << 30


def pack(arrays: Arrays) -> bytes:
    """A Zstandard frame: a JSON line of [name, dtype, shape] entries, then each array's bytes."""
    layout = [[name, dtype_to_descr(array.dtype), array.shape] for name, array in arrays.items()]
    parts = [json.dumps(layout).encode() + b"\n", *(array.tobytes() for array in arrays.values())]
    return zstd.compress(b"".join(parts), 1)


def unpack(packed: bytes) -> Arrays:
    """Raises ValueError for anything that `pack` did not write."""
    try:
        stream = zstd.ZstdDecompressor()
        data = stream.decompress(packed, MAX_UNPACKED_BYTES)
        if not stream.eof:
            raise ValueError("a record is cut off or too large")
        offset = data.index(b"\n") + 1
        arrays = {}
        for name, description, shape in json.loads(data[:offset]):
            array = np.frombuffer(data, descr_to_dtype(description), math.prod(shape), offset)
            arrays[name] = array.reshape(shape).copy()
            offset += array.nbytes
    except (zstd.ZstdError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from error
    return arrays
