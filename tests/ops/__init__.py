"""These tests cover what each operation computes."""
