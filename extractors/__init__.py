"""Image bytes to features: decoding, the catalogue of backbones, and the CPU and GPU run time."""
