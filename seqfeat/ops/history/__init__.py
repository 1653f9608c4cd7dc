"""`pool` at a point in time, and against a target."""
