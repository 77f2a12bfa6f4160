"""The code that runs in the fork server and its isolated workers. The host imports none of it."""
