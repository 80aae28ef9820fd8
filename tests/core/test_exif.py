import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from transnormal2_core.imaging.exif import create_centered_intrinsics, read_equivalent_focal_length

Tag = ExifTags.Base
# A 13 mm lens on a sensor of 18 x 12 mm, which the camera stored as 3600 x 2400 pixels.
SENSOR_TAGS = {
    Tag.FocalLength: IFDRational(130, 10),
    Tag.FocalPlaneXResolution: IFDRational(5_080_000, 1000),
    Tag.FocalPlaneResolutionUnit: 2,
    Tag.ExifImageWidth: 3600,
    Tag.ExifImageHeight: 2400,
}


@pytest.mark.parametrize("suffix", [".jpg", ".heic"])
@pytest.mark.parametrize(
    ("tags", "expected_mm"),
    [
        ({Tag.FocalLengthIn35mmFilm: 26}, 26),
        (SENSOR_TAGS, 26),
        ({Tag.FocalLength: IFDRational(42, 10), Tag.FocalLengthIn35mmFilm: 0}, None),
        ({**SENSOR_TAGS, Tag.FocalPlaneXResolution: IFDRational(0, 0)}, None),
        ({}, None),
    ],
)
def test_read_equivalent_focal_length_uses_35_mm_tag_or_sensor_size(tmp_path, suffix, tags, expected_mm):
    if suffix == ".heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(tags)
    path = tmp_path / f"photo{suffix}"
    Image.new("RGB", (48, 32)).save(path, exif=exif.tobytes())
    assert read_equivalent_focal_length(path) == pytest.approx(expected_mm)


def test_centered_intrinsics_do_not_depend_on_orientation():
    assert create_centered_intrinsics(36, (200, 300)).ravel() == pytest.approx([300, 0, 150, 0, 300, 100, 0, 0, 1])
    assert create_centered_intrinsics(36, (300, 200)).ravel() == pytest.approx([300, 0, 100, 0, 300, 150, 0, 0, 1])
