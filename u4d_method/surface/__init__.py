"""From silhouettes and depth maps to meshes that keep their vertices through time."""
