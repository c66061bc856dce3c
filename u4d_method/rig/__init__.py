"""Calibrated, synchronised recordings: reading them, and projecting into them."""
