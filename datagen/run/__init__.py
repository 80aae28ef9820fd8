"""Run a recipe on many Blender workers, on this machine or on Slurm."""
