"""The backend for systems without seccomp: the Monty interpreter."""
