"""From what a user asked for, to a checked plan, to a finished run."""
