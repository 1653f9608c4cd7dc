"""This module makes `python -m seqfeat` run the command line."""

from seqfeat.cli import main

main()
