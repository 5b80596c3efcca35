"""The largest inputs that wsimil takes. All lie well above real ones; docs/limits.md lists them."""

SLIDE_EDGE_PX = 2_000_000
SLIDE_AREA_MM2 = 20_000
"""Of the scanned area. A 4 × 5 inch whole mount has 12,900 mm²."""
PICTURE_PX = 500_000_000
"""Of what is stored in one piece: a PNG, a JPEG, a TIFF's tile or strip, or a Zarr's chunk."""
PROGRESSIVE_JPEG_PX = 100_000_000
"""Unlike other pictures, it has to be held in memory while it is decoded."""
IMAGES_A_FILE = 20_000
"""The pages of a TIFF, or the planes, scenes and levels that a file declares."""
LEVELS_AN_IMAGE = 64
CHUNKS_A_LEVEL = 20_000_000
"""Stored tiles of one level, with those of each colour counted."""
LEAST_CHUNK_PX = 256
"""Of a Zarr's full-size level. Each chunk takes about a millisecond to read."""
TILES_A_SLIDE = 5_000_000
FEATURES_A_TILE = 65_536
TILE_READ_PX = 8192
"""Edge of one tile in the pyramid level that it is read from."""
TABLE_BYTES = 200 * 2**20
TABLE_ROWS = 1_000_000
"""Rows that are not empty, with the header."""
TABLE_LINES = 5_000_000
"""Of a text file, with the empty ones."""
TABLE_COLUMNS = 100_000
TABLE_CELLS = 50_000_000
ANNOTATION_BYTES = 200 * 2**20
ANNOTATION_POINTS = 5_000_000
CONFIG_BYTES = 2**16
CONFIG_DEPTH = 8
"""Lists or mappings inside each other."""
PACK_BYTES = 10**9
RETURNED_BYTES = 100 * 2**20
"""Of a file of answers to a pack."""
RETURNED_SLIDES = 10_000
RETURNED_ENTRIES = 200_000
"""JSON objects in that file: one for each answer, note and mark, and three for a verdict."""
RETURNED_POINTS = 1_000_000
NOTE_CHARACTERS = 10_000
READER_CHARACTERS = 100
OUTLINE_POINTS = 5000
OUTLINE_CROSSINGS = 2000
"""How often a drawn outline may cross itself."""
NAME_BYTES = 200
"""Of a slide id or an encoder's name, in UTF-8."""
CATEGORIES = 200
"""Distinct values in a column of subgroups, or in a covariate that is not numbers."""
