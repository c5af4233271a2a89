"""Writes plain.npz and compressed.npz, as NumPy does."""

from pathlib import Path

import numpy as np

arrays = {"weight": np.asfortranarray(np.arange(6.0).reshape(2, 3)), "bias": np.array([-1, 300], ">i2")}
np.savez(Path(__file__).with_name("plain.npz"), **arrays)
np.savez_compressed(Path(__file__).with_name("compressed.npz"), note="hi", **arrays)
