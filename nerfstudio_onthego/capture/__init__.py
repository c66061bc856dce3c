"""Readers that turn posed photos on disk into a `Capture`."""
