"""The Python dialect of programs: its policy, syntax extensions, value encoding and error hints."""
