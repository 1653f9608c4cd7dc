"""These tests cover the whole program: its manual, real data, processes, crashes and memory."""
