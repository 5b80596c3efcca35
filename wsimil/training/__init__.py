"""Fitting networks, and choosing and blending them by cross-validation."""
