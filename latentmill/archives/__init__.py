"""Zip and tar archives: naming their members, listing them once, and reading them."""
