"""Training and fine-tuning of `lite` and FLUX models. `api.run_training` is the entry point."""
