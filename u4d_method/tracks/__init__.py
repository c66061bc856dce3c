"""Motion: sparse points and tracks, dense flow, key frames and deformation."""
