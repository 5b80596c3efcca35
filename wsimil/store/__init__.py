"""The feature store, and other tools' feature files."""
