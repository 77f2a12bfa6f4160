"""Parse workflow source into the model, reporting every error that can be detected without tool schemas."""
