"""A coloured mesh from rendered depth, for any model of a static scene."""
