"""Writes Parquet files and state to a directory, for `--export`."""
