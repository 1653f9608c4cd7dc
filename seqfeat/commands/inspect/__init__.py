"""This package is the `inspect` command, which shows what a file of any format holds."""
