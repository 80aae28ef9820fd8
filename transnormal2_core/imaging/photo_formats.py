"""The file suffixes of photographs, by the library that reads them, and of videos."""

from pathlib import Path


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


OPENIMAGEIO_SUFFIXES = _parse_suffixes("bmp dpx exr hdr jfif jpe jpeg jpg pgm png pnm ppm tga tif tiff webp")
PILLOW_SUFFIXES = _parse_suffixes("avif gif heic heif hif jp2")
PHOTO_SUFFIXES = OPENIMAGEIO_SUFFIXES | PILLOW_SUFFIXES
# Image formats that neither library reads. In a directory of inputs they are reported, not silently skipped.
UNSUPPORTED_SUFFIXES = _parse_suffixes("3fr arw cr2 cr3 crw dng iiq jxl jxr nef nrw orf pef psd raf rw2 srw x3f")
VIDEO_SUFFIXES = _parse_suffixes("3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv")


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()
