"""These tests cover seqfeat's own Parquet decoder and writer."""
