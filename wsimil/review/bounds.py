"""The most that a returned file or a drawn outline may hold."""

RETURNED_SLIDES = 10_000
RETURNED_ENTRIES = 200_000
"""JSON objects in that file: one for each answer, note and mark, and three for a verdict."""
RETURNED_POINTS = 1_000_000
OUTLINE_CROSSINGS = 2000
"""How often a drawn outline may cross itself."""
