from tests.reviewing import _offset, offset, released, sample  # noqa: F401
