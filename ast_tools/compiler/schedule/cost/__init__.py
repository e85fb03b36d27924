"""What a nest does, and what that would cost under a schedule."""
