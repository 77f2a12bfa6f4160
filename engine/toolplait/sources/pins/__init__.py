"""Pin upstream tools to accepted definitions: those in a lock file, or the first ones listed."""
