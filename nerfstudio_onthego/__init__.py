"""NeRF On-the-go for Nerfstudio: casual photos in, the static scene out."""
