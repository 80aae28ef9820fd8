"""A glass cylinder that stands on a table, seen from above at 40 degrees, ray-cast by formula."""

from dataclasses import dataclass

import numpy as np

from transnormal2_core.imaging.edges import find_occlusion_boundaries
from transnormal2_core.predictors.prediction import Prediction

RADIUS = 0.05
HEIGHT = 0.14
UP = np.array([0, np.cos(np.radians(40)), np.sin(np.radians(40))])  # In the camera's frame.
BASE = np.array([0.03, -0.06, -0.55])


@dataclass
class CylinderScene:
    depth: np.ndarray
    table_depth: np.ndarray
    normal: np.ndarray
    glass: np.ndarray
    intrinsics: np.ndarray

    def create_prediction(self, with_relative_depth=False):
        """Return a prediction with the true normals, mask and boundaries."""
        boundary_logit = np.where(find_occlusion_boundaries(self.depth), 20, -20)
        log_depth = np.log(self.depth) * with_relative_depth
        auxiliary = np.dstack([boundary_logit, log_depth, np.full(self.depth.shape, np.log(0.01))])
        return Prediction(self.normal, self.glass, auxiliary.astype(np.float32))

    def compute_rmse(self, depth):
        return np.sqrt(np.mean((depth - self.depth)[self.glass] ** 2))


def render_cylinder(width=192, height=144):
    fx, fy, cx, cy = np.array([1.0, 1.05, 0.47, 0.36]) * width
    columns, rows = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    rays = np.dstack([(columns - cx) / fx, (cy - rows) / fy, -np.ones_like(rows)])
    table_depth = BASE @ UP / (rays @ UP)
    top_depth = (BASE @ UP + HEIGHT) / (rays @ UP)
    is_top = np.linalg.norm(rays * top_depth[..., None] - BASE - HEIGHT * UP, axis=-1) < RADIUS
    radial_rays = rays - (rays @ UP)[..., None] * UP
    radial_base = BASE - (BASE @ UP) * UP
    quadratic = (radial_rays**2).sum(-1)
    linear = radial_rays @ radial_base
    with np.errstate(invalid="ignore"):
        wall_depth = (linear - np.sqrt(linear**2 - quadratic * (radial_base @ radial_base - RADIUS**2))) / quadratic
    is_wall = (wall_depth >= top_depth) & (wall_depth <= table_depth) & ~is_top
    wall_normal = (radial_rays * wall_depth[..., None] - radial_base) / RADIUS
    return CylinderScene(
        depth=np.select([is_top, is_wall], [top_depth, wall_depth], table_depth).astype(np.float32),
        table_depth=table_depth.astype(np.float32),
        normal=np.where(is_wall[..., None], wall_normal, UP).astype(np.float32),
        glass=is_top | is_wall,
        intrinsics=np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
    )
