"""This package reads a stored column as what a feature needs: ids, numbers or times."""
