"""These tests cover how a job is executed, on one machine or a cluster."""
