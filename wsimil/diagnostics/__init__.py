"""The checks and measurements of `wsimil doctor`, as plain functions."""
