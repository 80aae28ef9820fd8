"""`read_photo` on the formats and variants that users save, with Pillow, OpenCV and OpenEXR as references."""

import struct
import zlib

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image, ImageOps

from transnormal2_core.errors import UserError
from transnormal2_core.imaging import photos

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (64, 48))
IMAGE = Image.fromarray(RGB)


def measure_difference(path, expected):
    """Return the mean absolute difference from `expected`, in 8-bit levels."""
    return np.abs(photos.read_photo(path) * 255 - np.array(expected)).mean()


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ("RGB", "L", "P", "1", "LA", "RGBA")),
        *((mode, "a.JPG") for mode in ("RGB", "L", "CMYK")),
        *((mode, "a.tif") for mode in ("RGB", "L", "P", "CMYK", "RGBA")),
        *(("RGB", name) for name in ("a.webp", "a.bmp", "\u00e9t\u00e9 2.0.final.jpeg")),
    ],
)
def test_read_photo_matches_pillow_for_mode_and_format(tmp_path, mode, name):
    IMAGE.convert(mode).save(path := tmp_path / name)
    assert measure_difference(path, Image.open(path).convert("RGB")) < 1.5


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_read_photo_applies_exif_orientation(tmp_path, name, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    IMAGE.save(path := tmp_path / name, exif=exif)
    assert measure_difference(path, ImageOps.exif_transpose(Image.open(path))) < 1.5


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_read_photo_composites_alpha_over_white(tmp_path, name):
    Image.fromarray(np.dstack([RGB, np.full(RGB.shape[:2], 102, np.uint8)])).save(
        path := tmp_path / name, lossless=True
    )
    assert measure_difference(path, RGB * 0.4 + 153) < 1


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_read_photo_scales_16_bit_rgb_and_gray(tmp_path, name):
    cv2.imwrite(str(path := tmp_path / name), RGB[..., ::-1].astype(np.uint16) * 257)
    assert measure_difference(path, RGB) < 0.01
    cv2.imwrite(str(path), RGB[..., 0].astype(np.uint16) * 257)
    assert measure_difference(path, RGB[..., :1]) < 0.01


def test_read_photo_converts_linear_exr_to_srgb(tmp_path):
    OpenEXR.File({}, {"RGB": np.full((4, 4, 3), 0.214, np.float32)}).write(str(path := tmp_path / "a.exr"))
    assert measure_difference(path, 127.5) < 0.1


def test_read_photo_detects_format_despite_wrong_suffix(tmp_path):
    IMAGE.save(path := tmp_path / "a.jpg", "png")
    assert measure_difference(path, RGB) < 0.01


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_read_photo_rejects_truncated_file(tmp_path, name):
    IMAGE.resize((640, 480)).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match="damaged"):
        photos.read_photo(path)


def test_read_photo_rejects_header_above_pixel_limit(tmp_path):
    IMAGE.save(path := tmp_path / "a.png")
    header = b"IHDR" + struct.pack(">II", 11_000, 11_000) + (content := path.read_bytes())[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match="limit"):
        photos.read_photo(path)


def insert_jpeg_padding(content):
    table_offset = content.index(b"\xff\xdb")
    return content[:table_offset] + bytes(2) + content[table_offset:]


def clear_jpeg_scan_parameters(content):
    scan_offset = content.index(b"\xff\xda")
    return content[: scan_offset + 11] + bytes(3) + content[scan_offset + 14 :]


@pytest.mark.parametrize("modify_content", [insert_jpeg_padding, clear_jpeg_scan_parameters])
def test_read_photo_accepts_jpeg_with_warning_unless_truncated(tmp_path, modify_content):
    path = tmp_path / "a.jfif"
    IMAGE.resize((640, 480)).save(path, "jpeg", comment=b"\xff\xd9")  # An end marker, as in a thumbnail.
    expected = np.array(Image.open(path))
    content = modify_content(path.read_bytes())
    path.write_bytes(content + b"\xff\xda trailing video")
    assert measure_difference(path, expected) < 1.5
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="truncated"):
        photos.read_photo(path)


@pytest.mark.parametrize("name", ["a.avif", "a.HEIC"])
def test_read_photo_rotates_avif_and_heic_and_rejects_damaged_file(tmp_path, name):
    pytest.importorskip("pillow_heif").register_heif_opener()
    (exif := Image.Exif())[0x0112] = 6
    IMAGE.save(path := tmp_path / name, exif=exif.tobytes(), quality=95)
    assert measure_difference(path, np.rot90(RGB, -1)) < 4
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match="damaged"):
        photos.read_photo(path)


def fill_channels(layer, value, names="RGB"):
    return {f"{layer}.{name}": np.full((4, 4), value, np.float32) for name in names}


@pytest.mark.parametrize("multi_part", [False, True])
def test_read_photo_selects_combined_pass_of_multilayer_exr(tmp_path, multi_part):
    passes = {
        "View.AO": fill_channels("View.AO", 1),
        "View.Combined": fill_channels("View.Combined", 0.214) | fill_channels("View.Combined", 1, "A"),
        "View.Depth": fill_channels("View.Depth", 9, "Z"),
    }
    parts = [OpenEXR.Part({}, channels, name) for name, channels in passes.items()]
    merged = {name: values for channels in passes.values() for name, values in channels.items()}
    (OpenEXR.File(parts) if multi_part else OpenEXR.File({}, merged)).write(str(path := tmp_path / "a.exr"))
    assert measure_difference(path, 127.5) < 0.1


def test_read_photo_rejects_exr_with_two_combined_passes(tmp_path):
    channels = fill_channels("Back.Combined", 0) | fill_channels("Front.Combined", 1)
    OpenEXR.File({}, channels).write(str(path := tmp_path / "a.exr"))
    with pytest.raises(UserError, match=r"Back\.Combined, Front\.Combined"):
        photos.read_photo(path)
