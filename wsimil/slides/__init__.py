"""Finding and reading slides, and the annotations drawn on them."""
