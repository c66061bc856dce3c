"""Stored results, and the files that users take away."""
