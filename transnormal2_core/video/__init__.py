"""Prediction for video files and image sequences, with flicker reduction."""
