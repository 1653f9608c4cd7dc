"""This is FarmHash's Fingerprint64, by which TensorFlow and Keras hash text. All numbers are uint64."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_8, load_32, load_64
from seqfeat.jit.translate import inlined

_U = np.uint64
K0, K1, K2 = _U(0xC3A5C85C97CB3127), _U(0xB492B66FBE98F273), _U(0x9AE16A3B2F90404F)


@inlined
def _word(address: int) -> Any:
    return _U(load_64(address))


@inlined
def _turned(word: Any, bits: int) -> Any:
    return word >> _U(bits) | word << _U(64 - bits)


@inlined
def _folded(word: Any) -> Any:
    return word ^ word >> _U(47)


@inlined
def _of_two(first: Any, second: Any, factor: Any) -> Any:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor


@inlined
def _of_four(a: Any, b: Any, c: Any, d: Any, added: Any, factor: Any) -> Any:
    """Return the hash of four words, and a sum that went into it."""
    mixed = _turned(a + b, 43) + _turned(c, 30) + d
    return _of_two(mixed, a + _turned(b + added, 18) + c, factor), mixed


@inlined
def _of_32_bytes(address: int, a: Any, b: Any) -> Any:
    a, last = a + _word(address), _word(address + 24)
    more = a + _word(address + 8) + _word(address + 16)
    return more + last, _turned(b + a + last, 21) + _turned(more, 44) + a


@inlined
def _of_long(text: int, length: int) -> Any:
    """Hash more than 64 bytes, 64 at a time. The last round takes the text's last 64, with other factors."""
    y = _U(81) * K1 + _U(113)
    x, z = _U(81) * K2 + _word(text), _folded(y * K2 + _U(113)) * K2
    v = w = _U(0), _U(0)
    factor, extra, rounds = K1, _U(1), (length + 63) // 64
    for number in range(rounds):
        block = text + min(64 * number, length - 64)
        if number == rounds - 1:
            factor, extra = K1 + ((z & _U(0xFF)) << _U(1)), _U(9)
            first = w[0] + _U((length - 1) & 63)
            v = v[0] + first, v[1]
            w = first + v[0], w[1]
        x = _turned(x + y + v[0] + _word(block + 8), 37) * factor ^ w[1] * extra
        y = _turned(y + v[1] + _word(block + 48), 42) * factor + v[0] * extra + _word(block + 40)
        z = _turned(z + w[0], 33) * factor
        v = _of_32_bytes(block, v[1] * factor, x + w[0])
        w = _of_32_bytes(block + 32, z + w[1], y + _word(block + 16))
        x, z = z, x
    return _of_two(_of_two(v[0], w[0], factor) + _folded(y) * K0 + z, _of_two(v[1], w[1], factor) + x, factor)


@inlined
def fingerprint(text: int, length: int) -> Any:
    """Return the fingerprint of the bytes at an address."""
    end, factor = text + length, K2 + _U(2 * length)
    if length > 64:
        return _of_long(text, length)
    if length > 16:
        a = _word(text) * (K2 if length > 32 else K1)
        half, mixed = _of_four(a, _word(text + 8), _word(end - 8) * factor, _word(end - 16) * K2, K2, factor)
        if length <= 32:
            return half
        c, d = (mixed + _word(end - 32)) * factor, (half + _word(end - 24)) * factor
        return _of_four(_word(text + 16) * factor, _word(text + 24), c, d, a, factor)[0]
    if length >= 8:
        a, b = _word(text) + K2, _word(end - 8)
        return _of_two(_turned(b, 37) * factor + a, (_turned(a, 25) + b) * factor, factor)
    if length >= 4:
        return _of_two(_U(length + (load_32(text) << 3)), _U(load_32(end - 4)), factor)
    if length:
        first, last = load_8(text) + (load_8(text + length // 2) << 8), length + (load_8(end - 1) << 2)
        return _folded(_U(first) * K2 ^ _U(last) * K0) * K2
    return K2
