"""Speed and memory targets, as ratios to a peer in the same run. Run `python -m benchmarks`."""
