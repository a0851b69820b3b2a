"""Made-up pictures, and files that Pillow cannot write."""

import io
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image


def scene(width, height, seed=0):
    """Smooth colour with edges, grain, and areas of pure black and white."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (4, 5, 3), "u1"))
    levels = np.asarray(coarse.resize((width, height), Image.BICUBIC), float) * 1.5 - 60
    levels[height // 3 : height // 2, width // 4 :] += 70
    return np.clip(levels + random.normal(0, 4, levels.shape), 0, 255).astype("u1")


def noise(width, height, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), "u1")


def encode(image, kind="PNG", **options):
    out = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(out, kind, **options)
    return out.getvalue()


def decode(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def save(path, image, kind="PNG", **options):
    path.write_bytes(encode(image, kind, **options))
    return path


def exif_block(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_header(width, height, depth=8, colour_type=2, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", fields)


def raw_png(samples, depth, colour_type, interlaced=False, before=b"", after=b""):
    """samples is [height, width, channels]. The other two are chunks around the pixel data."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    data = b""
    for top, left, down, across in passes:
        for row in samples[top::down, left::across]:
            bits = (row.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1
            data += b"\0" + np.packbits(bits.astype("u1")).tobytes()
    header = png_header(samples.shape[1], samples.shape[0], depth, colour_type, interlaced)
    return (
        header + before + png_chunk(b"IDAT", zlib.compress(data)) + after + png_chunk(b"IEND", b"")
    )


def encode_in_boxes(image, kind, *options):
    """A HEIC or an AVIF of high quality, from the libraries' own encoders."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = save(Path(folder) / "in.png", image), Path(folder) / f"out.{kind}"
        command = ["heif-enc", "-q95", "-p", "preset=ultrafast", "-o", out, source]
        if kind == "avif":
            command = ["avifenc", "--lossless", "--speed", "10", source, out]
        subprocess.run([*command, *options], check=True, capture_output=True)
        return out.read_bytes()


def encode_as(image, kind):
    """`kind` is the name of a format in an answer."""
    return encode_in_boxes(image, kind) if kind in ("heic", "avif") else encode(image, kind.upper())
