"""Per-pixel uncertainty from DINOv2 features, for any scene model that renders colours."""
