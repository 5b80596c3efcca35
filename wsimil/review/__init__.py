"""The rules of a review: what readers say, how it is kept and merged, and what it adds up to."""
