"""A regular package, so that a library that ships a `tests` of its own cannot hide it."""
