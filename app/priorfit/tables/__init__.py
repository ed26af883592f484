"""From bytes to named columns, and from a formula to a design matrix."""
