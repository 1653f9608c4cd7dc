"""`CodedTexts` are strings that travel to a GPU as numbers."""

from collections.abc import Sequence

import numpy as np

from seqfeat.data.arrays import Array, Texts, offsets_of
from seqfeat.frozen import Frozen


class CodedTexts(Frozen):
    """Each string is a code, which is its place in a dictionary. Only the codes leave the host."""

    dictionary: Texts
    codes: Array  # int64

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, position: int) -> str:
        return self.dictionary[int(self.codes[position])]


def joined_texts(pieces: Sequence[Texts]) -> Texts:
    """Return the strings of all pieces in order, whose offsets must cover all of their data.

    If there are none, there is one empty string, so that 0 can be the code under any null.
    """
    if not any(map(len, pieces)):
        return Texts.of([""])
    if len(pieces) == 1:
        return pieces[0]
    lengths = np.concatenate([np.diff(each.offsets) for each in pieces])
    return Texts(offsets_of(lengths), np.concatenate([each.data for each in pieces]))
