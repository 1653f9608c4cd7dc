"""`graph` and `graph-grad`: send along edges, and reduce at the receiver."""
