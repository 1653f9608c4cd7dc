"""This package computes what is too large for memory in partitions, which are files in a spill folder."""
