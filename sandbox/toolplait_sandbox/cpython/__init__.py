"""The host side of the CPython backend, which the Linux kernel isolates."""
