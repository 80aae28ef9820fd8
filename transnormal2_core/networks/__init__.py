"""The torch modules of the lite and FLUX models, and their checkpoint files."""
