"""Scenes of transparent objects: planned as plain data, built in Blender and captured with exact labels."""
