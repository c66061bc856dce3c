"""Gaussian splats: rendering, the photo loss and densification, in torch and numba."""
