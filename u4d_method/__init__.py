"""U4D: one labelled, tracked mesh a person from calibrated multi-camera video."""
