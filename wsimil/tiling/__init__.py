"""From a slide to the coordinates of its tissue."""
