"""Fit, predict and update: the one path that the server and library callers share."""
