"""The `parallel_sections` step: which statements and expressions run side by side."""
