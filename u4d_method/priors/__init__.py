"""The starting point: who is there, their skeletons, rough masks and colours."""
