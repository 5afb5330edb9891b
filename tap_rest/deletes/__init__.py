"""The rules of `detect_deletes`, which compares a stream's keys with those in the sync store. It sends no requests."""
