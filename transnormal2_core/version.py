"""The release version. It has its own module so that importing it does not depend on `load_predictor`."""

__version__ = "0.6.0"
