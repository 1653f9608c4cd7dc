"""The values that all other packages pass around: arrays, ragged columns, batches and tables."""
