"""What `optimize` chooses."""
