"""This package opens edge lists, and chooses their senders, receivers and values."""
