"""Fitting, choosing, calibrating and judging networks."""
