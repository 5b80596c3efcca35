"""The command line: arguments in; progress, messages and an exit status out."""
