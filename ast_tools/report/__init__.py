"""What a kernel shows of itself: source, explanation, timings."""
