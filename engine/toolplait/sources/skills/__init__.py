"""Skills: directories of instructions that a model loads on demand."""
