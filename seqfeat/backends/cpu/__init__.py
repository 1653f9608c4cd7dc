"""This package is the CPU back end."""
