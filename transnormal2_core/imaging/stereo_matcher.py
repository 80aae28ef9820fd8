"""Semi-global stereo matching with OpenCV, as a script: `python stereo_matcher.py INPUT.npz OUTPUT.npy`.

Blender's Python has no OpenCV, so `datagen` runs this file in another interpreter. That one may not have this package,
so the file imports nothing from it.
"""

import sys

import cv2
import numpy as np

_BLOCK_SIZE = 5
_SUBPIXEL_STEPS = 16  # OpenCV's disparities are fixed-point.
_REFINEMENT_STEP_COUNT = 2
_SMOOTHING_SIGMA = 0.8  # Pixels.
_MIN_CONTRAST = 2.0  # Grey levels. A block whose standard deviation is lower shows no pattern.


def _average_blocks(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values, (_BLOCK_SIZE, _BLOCK_SIZE))


def _refine_disparity(left: np.ndarray, right: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Return `disparity` after a least-squares step on each block. The matcher's values cluster at integers."""
    rows, columns = np.indices(left.shape, np.float32)
    warped = cv2.remap(right, columns - disparity, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    gradient = np.gradient((left + warped) / 2, axis=1) * (disparity > 0)
    numerator = _average_blocks(gradient**2 * disparity + gradient * (warped - left))
    refined = numerator / np.maximum(_average_blocks(gradient**2), 1e-6)
    return np.where((disparity > 0) & (np.abs(refined - disparity) < 1), refined, disparity).clip(0)


def compute_disparity(left: np.ndarray, right: np.ndarray, disparity_count: int) -> np.ndarray:
    """Return the disparity of each pixel of `left` as H x W float32, or 0 where no match is reliable.

    `left` and `right` are rectified H x W uint8 images. `disparity_count` is a multiple of 16, and that many columns
    on the left get no match.
    """
    matcher = cv2.StereoSGBM_create(
        minDisparity=0,
        numDisparities=disparity_count,
        blockSize=_BLOCK_SIZE,
        P1=8 * _BLOCK_SIZE**2,
        P2=32 * _BLOCK_SIZE**2,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=10,
        speckleWindowSize=max(left.size // 5000, _BLOCK_SIZE**2),
        speckleRange=1,
    )
    disparity = matcher.compute(left, right).clip(0).astype(np.float32) / _SUBPIXEL_STEPS
    left = left.astype(np.float32)
    variance = _average_blocks(left**2) - _average_blocks(left) ** 2
    disparity *= variance >= _MIN_CONTRAST**2
    # The dots are close to the Nyquist frequency, where interpolation would shift them.
    left, right = (cv2.GaussianBlur(image.astype(np.float32), (0, 0), _SMOOTHING_SIGMA) for image in (left, right))
    for _ in range(_REFINEMENT_STEP_COUNT):
        disparity = _refine_disparity(left, right, disparity)
    return disparity


if __name__ == "__main__":
    cv2.setNumThreads(1)  # Each core already has a render worker.
    with np.load(sys.argv[1]) as arrays:
        np.save(sys.argv[2], compute_disparity(arrays["left"], arrays["right"], int(arrays["disparity_count"])))
