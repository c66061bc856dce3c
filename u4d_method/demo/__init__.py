"""A generated rig whose true answer is known, for the demo and the tests."""
