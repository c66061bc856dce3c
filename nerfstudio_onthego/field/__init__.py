"""A hash-grid radiance field for unbounded scenes."""
