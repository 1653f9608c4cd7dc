"""This package runs `pool` at a point in time, or against a target."""
