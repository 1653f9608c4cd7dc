"""These are the types that carry rows, columns and tables between the layers."""
