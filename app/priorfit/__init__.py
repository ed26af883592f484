"""MAP regression: a penalty is a prior."""
