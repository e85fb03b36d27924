"""This package describes the machine and the process: the CPU, the platform, and `fork` safety."""
