"""What each operation means, on either back end."""
