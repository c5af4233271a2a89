"""Writes media/: small images and sounds in many encodings, and what Pillow reads of the images as RGB."""

from pathlib import Path

import numpy as np
import soundfile
from PIL import Image
from safetensors.numpy import save_file

folder = Path(__file__).with_name("media")
folder.mkdir(exist_ok=True)
rows, columns = np.mgrid[:6, :9]
rgba = Image.fromarray(np.stack([40 * rows, 25 * columns, 200 - 9 * (rows + columns), 30 * columns], -1).astype("u1"))
rgb = rgba.convert("RGB")
IMAGES = {
    "rgb.png": (rgb, {}),
    "rgba.png": (rgba, {}),
    "grey.png": (rgb.convert("L"), {}),
    "grey_alpha.png": (rgba.convert("LA"), {}),
    "bits.png": (rgb.convert("1"), {}),
    "palette.png": (rgb.quantize(7), {}),
    "palette_alpha.png": (rgb.quantize(7), {"transparency": 2}),
    "rgb.bmp": (rgb, {}),
    "rgb.jpg": (rgb, {"subsampling": 0}),
    "progressive.jpg": (rgb, {"subsampling": 0, "progressive": True}),
    "grey.jpg": (rgb.convert("L"), {}),
    "cmyk.jpg": (rgb.convert("CMYK"), {}),
}
expected = {}
for name, (image, options) in IMAGES.items():
    image.save(folder / name, **options)
    expected[name] = np.asarray(Image.open(folder / name).convert("RGB")).transpose(2, 0, 1).copy()
save_file(expected, folder / "pillow.safetensors")
Image.fromarray((1201 * np.arange(54)).reshape(6, 9).astype("u2")).save(folder / "deep.png")

phase = np.arange(800) * 0.3
for ending in ["wav", "flac", "ogg", "mp3"]:
    soundfile.write(folder / f"tone.{ending}", np.stack([np.sin(phase) / 2, np.cos(phase) / 4], -1), 8000)
