"""Converts pages of records to Arrow tables. Its modules import pyarrow, so other packages import them lazily."""
