"""From a slide's tile values to pictures, regions and files for other viewers."""
