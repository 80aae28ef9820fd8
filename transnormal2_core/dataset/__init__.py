"""The generated dataset: its file format, its integrity check and its exports."""
