"""The mode comparison as one self-contained HTML file, without scripts."""
