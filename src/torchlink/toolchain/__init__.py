"""Compilers, linkers, Python interpreters, and the flags that they need."""
