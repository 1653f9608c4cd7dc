"""`graph` sends vectors along edges and reduces them at each receiver. `graph-grad` is its gradient."""
