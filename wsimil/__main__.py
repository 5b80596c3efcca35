"""`python -m wsimil`."""

from wsimil.cli.commands import main

main()
