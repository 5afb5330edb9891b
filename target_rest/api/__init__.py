"""`RestTarget.write_records`, which loads Python objects through the same pipeline as Singer messages."""
