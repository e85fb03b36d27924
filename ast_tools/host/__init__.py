"""Facts about the machine and the process: the CPU, the platform, and safety across `fork`."""
