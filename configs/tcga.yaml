# Subtypes show in the tissue's architecture. Tiles of 256 µm see more of it, and are a quarter as many.
mpp: 1.0
tile_px: 256
