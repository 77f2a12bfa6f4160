"""Alert rules and thresholds over the stored metrics."""
