"""Notices lost H.264 packets, which the decoder would paint over without a word."""

import re
from contextlib import suppress

_SLICE, _KEY_SLICE, _SEQUENCE = 1, 5, 7
_START = re.compile(b"\0\0\1")
_HEADER_BYTES = 1024
_PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))
        self._at = 0

    def fixed(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        zeros = self._bits.index("1", self._at) - self._at
        return self.fixed(2 * zeros + 1) - 1


class FrameNumbers:
    """Each picture's frame_num is one more than that of the last picture that others refer to."""

    def __init__(self) -> None:
        self._bits = 0  # of frame_num; unknown until a sequence parameter set has come
        self._reference: int | None = None

    def follows_on(self, packet: bytes) -> bool:
        with suppress(ValueError, IndexError):  # the decoder refuses what is malformed
            for match in _START.finditer(packet):
                head, at = packet[match.end()], match.end() + 1
                if head & 31 == _SEQUENCE:
                    self._bits = _frame_number_bits(_Bits(packet[at : at + _HEADER_BYTES]))
                elif head & 31 in (_SLICE, _KEY_SLICE) and self._bits:
                    return self._slice_follows_on(head, _Bits(packet[at : at + 16]))
        return True

    def _slice_follows_on(self, head: int, bits: _Bits) -> bool:
        for _ in ("first macroblock", "slice type", "picture parameter set"):
            bits.golomb()
        number, before = bits.fixed(self._bits), self._reference
        if head & 0x60:
            self._reference = number
        return head & 31 == _KEY_SLICE or before is None or (number - before) % 2**self._bits <= 1


def _frame_number_bits(bits: _Bits) -> int:
    profile = bits.fixed(24) >> 16
    bits.golomb()  # the set's id
    if profile not in _PROFILES_WITHOUT_CHROMA_FORMAT:
        full_chroma = bits.golomb() == 3
        if full_chroma and bits.fixed(1):
            return 0  # colour planes that are coded apart have other slice headers
        for _ in ("luma depth", "chroma depth"):
            bits.golomb()
        bits.fixed(1)
        if bits.fixed(1):
            for size in [16] * 6 + [64] * (6 if full_chroma else 2):
                if bits.fixed(1):
                    _skip_scaling_list(bits, size)
    return min(bits.golomb() + 4, 16)


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return
