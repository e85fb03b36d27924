"""What a kernel shows of itself: its source, and the reasons for it."""
