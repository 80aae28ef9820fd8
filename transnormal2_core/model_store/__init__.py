"""Model names, downloads, options and devices."""
