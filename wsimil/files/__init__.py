"""Writing, locking and removing files, and reading our own back."""
