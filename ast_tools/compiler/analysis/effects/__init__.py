"""What one operation does: what it reads and writes, and whether it can raise."""
