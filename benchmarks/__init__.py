"""Speed measurements. Run each as `python -m benchmarks.<name>`; docs/benchmarks.md has the method and the figures."""
