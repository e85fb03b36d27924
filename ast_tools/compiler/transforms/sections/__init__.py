"""The `parallel_sections` step does task parallelism: independent code runs concurrently."""
