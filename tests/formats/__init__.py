"""These tests cover the file formats that seqfeat reads."""
