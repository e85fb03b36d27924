"""`compare`, `tune` and `progress` run a kernel and measure it."""
