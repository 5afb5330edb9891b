"""Child tables: streams without a `path` whose records are the items of a list in each parent record."""
