"""Readers that turn photos or a video on disk into a `Capture`."""
