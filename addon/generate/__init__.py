"""The panel "Generate Dataset"."""
