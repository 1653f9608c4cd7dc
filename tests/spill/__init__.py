"""These tests cover logs, graphs and tables that do not fit in memory."""
