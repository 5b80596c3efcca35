"""The jobs that workers are given, each beside the function that submits it."""
