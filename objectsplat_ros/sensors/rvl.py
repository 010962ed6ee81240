"""RVL, the run-length and variable-length depth codec of compressedDepth."""

import numpy as np


def _numbers(stream: bytes) -> np.ndarray:
    """Nibbles carry three bits each, lowest first, and a fourth that says more follow."""
    words = np.frombuffer(stream, "<u4", len(stream) // 4)
    nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32) & 15).ravel()
    ends = np.flatnonzero(nibbles < 8) + 1
    if not len(ends):
        return np.zeros(0, np.int64)
    starts = np.concatenate([[0], ends[:-1]])
    place = np.arange(ends[-1]) - np.repeat(starts, ends - starts)
    return np.add.reduceat((nibbles[: ends[-1]] & 7).astype(np.int64) << 3 * place, starts)


def decode_rvl(stream: bytes, width: int, height: int) -> np.ndarray:
    """[height, width] uint16. Raises ValueError if the stream does not fill the image exactly."""
    numbers = _numbers(stream)
    measured = np.zeros(width * height, bool)
    is_delta = np.zeros(len(numbers), bool)
    at = pixel = 0
    while pixel < len(measured):
        if at + 2 > len(numbers):
            raise ValueError("the RVL stream ends early")
        zeros, values = numbers[at : at + 2].tolist()
        if min(zeros, values) < 0 or at + 2 + values > len(numbers):
            raise ValueError("the RVL stream ends early")
        measured[pixel + zeros : pixel + zeros + values] = True
        is_delta[at + 2 : at + 2 + values] = True
        at, pixel = at + 2 + values, pixel + zeros + values
    if pixel != len(measured):
        raise ValueError("the RVL stream is longer than its image")
    zigzag = numbers[is_delta]
    image = np.zeros(len(measured), np.uint16)
    image[measured] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)).astype(np.uint16)
    return image.reshape(height, width)
