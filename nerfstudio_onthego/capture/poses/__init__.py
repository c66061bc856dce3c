"""Poses and seed points for photos or a video that come without any."""

import zlib  # noqa: F401  (Loaded after pycolmap, zlib aborts the process.)
