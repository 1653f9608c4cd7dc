"""This kernel counts the different keys and the objects of some JSON Lines, without parsing any value."""

from typing import Any

import numpy as np

from seqfeat.formats.text.json_keys import SEEN_BITS
from seqfeat.jit.memory import MIXER, load_8, pointer
from seqfeat.storage.limits import MAX_NESTING

_QUOTE, _BACKSLASH, _COLON, _OPEN, _CLOSE, _NEWLINE = b'"\\:{}\n'


def build_counter() -> Any:
    """Build the kernel that counts keys and objects at each depth."""

    def count(at: int, end: int, seen_address: int, levels_address: int) -> None:
        """Scan the bytes from `at` to `end`, and keep three numbers for each depth in `levels`.

        Those are a hash of the path to the latest key, the number of different keys, and that of objects.
        """
        seen, levels = pointer(seen_address, np.uint8), pointer(levels_address, np.int64)
        depth = text = 0
        while at < end:
            byte, at = load_8(at), at + 1
            if byte == _QUOTE:
                text = 0
                while at < end and load_8(at) != _QUOTE and load_8(at) != _NEWLINE:
                    at += load_8(at) == _BACKSLASH and at + 1 < end
                    text, at = text * 257 + load_8(at), at + 1
                at += 1
            elif byte == _COLON and 0 < depth <= MAX_NESTING:
                levels[3 * depth] = path = ((levels[3 * depth - 3] >> 17) + text + 1) * MIXER
                slot = path >> 64 - SEEN_BITS & (1 << SEEN_BITS) - 1
                levels[3 * depth + 1] += 1 - seen[slot]
                seen[slot] = 1
            elif byte == _OPEN:
                depth += 1
                levels[3 * min(depth, MAX_NESTING) + 2] += 1
            elif byte == _CLOSE:
                depth = max(0, depth - 1)

    return count
