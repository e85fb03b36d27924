"""From the finished IR to text."""
