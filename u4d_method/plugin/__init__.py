"""nerfstudio adapters. Class paths in this package are stored in config.yml and must stay importable."""
