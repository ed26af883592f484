"""The loops that NumPy cannot do in one pass, compiled by Numba."""
