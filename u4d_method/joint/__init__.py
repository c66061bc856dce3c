"""The joint optimisation of label, depth and flow in one view."""
