"""Parametric objects as numpy meshes, in metres, upright along z.

To add a family of objects, add a module to this package with a function under `@family`. `registry` finds it.
docs/generating.md has an example.
"""
