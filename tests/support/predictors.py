"""A predictor without weights, for tests of everything around a model."""

from transnormal2_core.model_store.options import ModelOptions
from transnormal2_core.predictors.base import Predictor


class ColorPredictor(Predictor):
    """Decodes each pixel's color as a normal, `2 * rgb - 1`, and counts the images that it was given."""

    max_batch_pixels = 5000

    def __init__(self, options=None):
        super().__init__(options or ModelOptions(), "colors as normals")
        self.image_count = 0

    def _run(self, images, domains):
        self.image_count += len(images)
        return images * 2 - 1
