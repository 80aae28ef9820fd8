"""Files, locks, settings, processes, logging and progress: utilities that are independent of images and models."""
