"""Prediction for image files and directories: the implementation of the `predict` command."""
