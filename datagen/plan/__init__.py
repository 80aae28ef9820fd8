"""Planning a scene as plain data from a recipe, a seed and a scene index. Nothing here imports bpy.

`scene.plan_scene` is the entry point, and `schema` defines its result. The order of the calls to each random number
generator is part of the stored format: see tests/planning/test_seed_stability.py.
"""
