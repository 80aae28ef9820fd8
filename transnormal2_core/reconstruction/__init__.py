"""Depth, point clouds and meshes from a prediction. docs/depth.md describes the method."""
