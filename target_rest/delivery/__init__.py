"""Reverse ETL: the target's use of `sync_store`. Only a run that has a store imports this package."""
