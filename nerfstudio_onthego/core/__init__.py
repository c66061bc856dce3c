"""What every method needs: cameras, images, files, the stage cache, pretrained models and errors."""
