"""These modules hold the helpers and example data that several test modules share."""
