"""A generated project of any size, which uses every kind of source."""
