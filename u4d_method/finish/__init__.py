"""The meshes give back to the images: motion that all views agree on, and each view's final masks, depth and flow."""
