"""The steps that commands share: they run jobs, and write a model's or results' files."""
