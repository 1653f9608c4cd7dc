"""This package has the public Python names."""
