"""Decoding and preprocessing, against Pillow and the PNG specification."""

import io
import math

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.reference import oracle_resnet
from tests.support import pictures
from tests.support.programs import probe


def decoded(tmp_path, data):
    (tmp_path / "image").write_bytes(data)
    return probe("decode", tmp_path / "image")["0"]


def as_seen(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


SCENE = Image.fromarray(pictures.scene(67, 45))
GLASS = Image.fromarray(pictures.noise(67, 45, 4))
FILES = {
    "jpeg": pictures.encode(SCENE, "JPEG"),
    "jpeg 4:4:4": pictures.encode(SCENE, "JPEG", subsampling=0),
    "jpeg grey": pictures.encode(SCENE.convert("L"), "JPEG"),
    "jpeg cmyk": pictures.encode(Image.frombytes("CMYK", GLASS.size, GLASS.tobytes()), "JPEG"),
    "jpeg progressive": pictures.encode(SCENE, "JPEG", progressive=True),
    "jpeg with trailing data": pictures.encode(SCENE, "JPEG") + b"\xff\xd8 a video" * 99,
    "png with trailing data": pictures.encode(SCENE) + b"more" * 99,
    "png alpha": pictures.encode(GLASS),
    "gif": pictures.encode(SCENE, "GIF", interlace=False),
    "gif interlaced": pictures.encode(SCENE, "GIF", interlace=True),
    "gif transparent": pictures.encode(SCENE.convert("P"), "GIF", transparency=0),
    "gif animated": pictures.encode(SCENE, "GIF", save_all=True, append_images=[SCENE.rotate(90)]),
    **{f"bmp {m}": pictures.encode(SCENE.convert(m), "BMP") for m in ("RGB", "L", "P", "1")},
    "bmp with unused alpha": pictures.encode(GLASS, "BMP"),
    **{f"tiff {m}": pictures.encode(SCENE.convert(m), "TIFF") for m in ("RGB", "L", "P", "1")},
    "tiff cmyk": pictures.encode(SCENE.convert("CMYK"), "TIFF"),
    "tiff with a spare sample": pictures.encode(
        Image.frombytes("RGBX", GLASS.size, GLASS.tobytes()), "TIFF"
    ),
    "tiff alpha": pictures.encode(GLASS, "TIFF"),
    "tiff grey alpha": pictures.encode(GLASS.convert("LA"), "TIFF"),
    "tiff pages": pictures.encode(SCENE, "TIFF", save_all=True, append_images=[GLASS]),
    **{
        f"tiff {method}": pictures.encode(SCENE, "TIFF", compression=method)
        for method in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")
    },
    "webp lossy": pictures.encode(SCENE, "WEBP"),
    "webp lossless": pictures.encode(SCENE, "WEBP", lossless=True),
    "webp alpha": pictures.encode(GLASS, "WEBP"),
    "webp lossless alpha": pictures.encode(GLASS, "WEBP", lossless=True),
    "webp with trailing data": pictures.encode(SCENE, "WEBP") + b"more" * 99,
    "webp animated": pictures.encode(SCENE, "WEBP", save_all=True, append_images=[GLASS]),
}


@pytest.mark.parametrize("name", FILES)
def test_decoding_equals_pillow(tmp_path, name):
    assert np.array_equal(decoded(tmp_path, FILES[name]), as_seen(FILES[name]))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_exif_orientation(tmp_path, kind):
    for orientation in range(10):
        data = pictures.encode(SCENE, kind, exif=pictures.exif_block(orientation))
        assert np.array_equal(decoded(tmp_path, data), as_seen(data)), orientation


def test_jpeg_orientation_after_very_many_other_segments(tmp_path):
    data = pictures.encode(SCENE, "JPEG", exif=pictures.exif_block(8))
    crowded = data[:2] + b"\xff\xe1\0\3x" * 10**6 + data[2:]
    assert np.array_equal(decoded(tmp_path, crowded), as_seen(data))


def test_png_orientation_after_the_pixels(tmp_path):
    pixels = np.asarray(SCENE)
    chunk = pictures.png_chunk(b"eXIf", pictures.exif_block(6)[6:])
    data = pictures.raw_png(pixels, 8, 2, after=chunk)
    assert np.array_equal(decoded(tmp_path, data), np.rot90(pixels, -1))


def test_damaged_png_metadata_does_not_matter(tmp_path):
    pixels = np.asarray(SCENE)
    chunks = [(b"iCCP", b"x\0\0junk"), (b"tEXt", b" \0"), (b"gAMA", bytes(4)), (b"eXIf", b"no")]
    junk = b"".join(pictures.png_chunk(*chunk) for chunk in chunks)
    assert np.array_equal(decoded(tmp_path, pictures.raw_png(pixels, 8, 2, before=junk)), pixels)


PNG_KINDS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("kind", "depth"), [(k, d) for k in PNG_KINDS for d in PNG_KINDS[k]])
def test_every_png_type_with_and_without_transparency(tmp_path, kind, depth, interlaced):
    random = np.random.default_rng(depth)
    samples = random.integers(0, 2**depth, (11, 13, {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind]))
    levels = samples >> 8 if depth == 16 else samples * 255 // (2**depth - 1)
    colours, chunks = (
        levels[..., : 3 if kind in (2, 6) else 1].repeat(1 if kind in (2, 6) else 3, 2),
        b"",
    )
    cases = [(b"", levels[..., -1:] if kind in (4, 6) else 255)]
    if kind == 3:
        palette = random.integers(0, 256, (2**depth, 4), "u1")
        colours = palette[samples[..., 0], :3].astype(int)
        chunks = pictures.png_chunk(b"PLTE", palette[:, :3].tobytes())
        cases.append((palette[:, 3].tobytes(), palette[samples, 3].astype(int)))
    elif kind in (0, 2):
        hidden = (samples == samples[0, 0]).all(2, keepdims=True)
        cases.append((samples[0, 0].astype(">u2").tobytes(), np.where(hidden, 0, 255)))

    for transparency, alpha in cases:
        before = chunks + (pictures.png_chunk(b"tRNS", transparency) if transparency else b"")
        expected = np.round((colours * alpha + 255 * (255 - alpha)) / 255)
        data = pictures.raw_png(samples, depth, kind, interlaced, before)
        assert np.array_equal(decoded(tmp_path, data), expected)


def test_real_files(data):
    files = [*(data / "formats" / "exif").glob("*.jpg"), *(data / "photos" / "train").glob("*")][
        :60
    ]
    # Pillow clips 16-bit grey, and misses tRNS in some depths; the test above covers those.
    for file in (data / "formats" / "pngsuite").glob("*.png"):
        image = Image.open(file)
        if image.mode[0] != "I" and (image.mode == "P" or "transparency" not in image.info):
            files.append(file)
    assert len(files) > 80
    for file, ours in zip(files, probe("decode", *files).values(), strict=True):
        assert np.array_equal(ours, as_seen(file.read_bytes())), file.name


def resized_and_cropped(pixels, side, share, kind, rounding):
    height, width = pixels.shape[:2]
    short = math.floor(side / share)
    size = (
        (short, int(short * height / width))
        if width <= height
        else (int(short * width / height), short)
    )
    left, top = (rounding((length - side) / 2) for length in size)
    return np.asarray(Image.fromarray(pixels).resize(size, kind))[
        top : top + side, left : left + side
    ]


@pytest.mark.parametrize("kind", [Image.BILINEAR, Image.BICUBIC])
@pytest.mark.parametrize(("style", "side"), [("timm", 32), ("timm", 224), ("transformers", 224)])
def test_resize_and_crop_equal_pillow(tmp_path, style, side, kind):
    weights, folder = oracle_resnet.random_weights(), tmp_path / "model"
    if style == "timm":
        name = "bilinear" if kind == Image.BILINEAR else "bicubic"
        oracle_resnet.save_timm(folder, weights, (side, side), interpolation=name)
        recipe = (side, 0.95, kind, round)
    else:
        oracle_resnet.save_transformers(folder, weights, {"shortest_edge": side}, int(kind))
        recipe = (side, 0.875, kind, math.floor)
    sizes = [(1, 1), (1, 30), (47, 2), (256, 256), (235, 300), (side + 1, side), (1500, 1001)]
    sizes += np.random.default_rng(side).integers(20, 700, (12, 2)).tolist()
    images = [pictures.noise(*size) for size in sizes]
    files = [
        pictures.save(tmp_path / f"{i}.png", x, compress_level=0) for i, x in enumerate(images)
    ]
    for image, ours in zip(images, probe("frame", folder, *files).values(), strict=True):
        assert np.array_equal(ours, resized_and_cropped(image, *recipe)), image.shape


def test_a_very_tall_image_shrinks_in_height_first(tmp_path):
    folder = oracle_resnet.save_timm(tmp_path / "model", oracle_resnet.random_weights(), crop_pct=1)
    pixels = pictures.noise(50, 5050)
    expected = (
        Image.fromarray(pixels).resize((50, 4040), Image.BICUBIC).resize((40, 4040), Image.BICUBIC)
    )
    ours = probe("frame", folder, pictures.save(tmp_path / "in.png", pixels))["0"]
    assert np.array_equal(ours, np.asarray(expected)[2000:2040])


def test_large_transformers_inputs_are_squashed(tmp_path):
    folder = oracle_resnet.save_transformers(
        tmp_path / "model", oracle_resnet.random_weights(), 384
    )
    ours = probe("frame", folder, pictures.save(tmp_path / "in.png", SCENE))["0"]
    assert np.array_equal(ours, SCENE.resize((384, 384), Image.BICUBIC))


def test_an_image_of_the_input_size_is_not_resampled(tmp_path):
    folder = oracle_resnet.save_timm(tmp_path / "model", oracle_resnet.random_weights())
    pixels = pictures.noise(40, 40)
    assert np.array_equal(
        probe("frame", folder, pictures.save(tmp_path / "in.png", pixels))["0"], pixels
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_upright(tmp_path, orientation):
    stored = pictures.encode(SCENE, "TIFF", tiffinfo={274: orientation})
    expected = as_seen(pictures.encode(SCENE, exif=pictures.exif_block(orientation)))
    assert np.array_equal(decoded(tmp_path, stored), expected)


@pytest.mark.parametrize(("quarters", "axis"), [(0, None), (1, None), (3, None), (1, 0), (2, 1)])
def test_an_avif_is_turned_and_then_mirrored(tmp_path, quarters, axis):
    options = ["--irot", str(quarters), *([] if axis is None else ["--imir", str(axis)])]
    expected = np.rot90(as_seen(pictures.encode(GLASS)), quarters)
    expected = expected if axis is None else np.flip(expected, axis)
    stored = pictures.encode_in_boxes(GLASS, "avif", *options)
    assert np.array_equal(decoded(tmp_path, stored), expected)


@pytest.mark.parametrize("size", [(67, 45), (128, 96)])
@pytest.mark.parametrize("clear", [False, True])
def test_a_heic_is_near_its_original(tmp_path, size, clear):
    image = Image.fromarray(pictures.scene(*size))
    if clear:
        image.putalpha(Image.linear_gradient("L").resize(size))
    result = decoded(tmp_path, pictures.encode_in_boxes(image, "heic"))
    assert np.abs(result.astype(int) - as_seen(pictures.encode(image))).mean() < 5
