"""Makes quantized.npz, with tables that PyTorch has packed and what it unpacks them to. This needs torch."""

from pathlib import Path

import numpy as np
import torch

NAMES = {"int8": "byte", "int4": "4bit", "int2": "2bit"}
# Rows of these widths are aligned to different numbers of bytes. The widest take several tiles.
WIDTHS = {"int8": (11, 128, 202), "int4": (6, 64), "int2": (4, 136)}

rng, arrays = np.random.default_rng(0), {}
for layout, name in NAMES.items():
    pack, unpack = (
        getattr(torch.ops.quantized, f"embedding_bag_{name}_{verb}") for verb in ("prepack", "unpack")
    )
    for width in WIDTHS[layout]:
        values = rng.standard_normal((12, width), np.float32) * 10 ** rng.uniform(-3, 2, (12, 1)).astype(
            np.float32
        )
        values[0], values[1] = 0, 1.5
        packed = pack(torch.from_numpy(values))
        arrays[f"{layout}_{width}"], arrays[f"{layout}_{width}_unpacked"] = (
            packed.numpy(),
            unpack(packed).numpy(),
        )
np.savez_compressed(Path(__file__).with_name("quantized.npz"), **arrays)
