"""Opens edge lists, and chooses their senders, receivers and values."""
