"""Exceptions, limits, array types and imports of optional or foreign code."""
