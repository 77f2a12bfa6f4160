"""Tools, results, errors, limits, redaction and JSON encoding, which every other layer uses."""
