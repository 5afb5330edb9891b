"""Starts the worker and the two commands as child processes, and reads their output without blocking the page."""
