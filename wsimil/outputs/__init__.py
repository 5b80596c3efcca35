"""The stored formats of models and results, and the keys that decide what is redone."""
