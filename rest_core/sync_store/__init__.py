"""The sync store: the keys and hashes that the tap has read and the target has delivered.

`keys` and `delete_limit` are light. The other modules import SQLAlchemy, so import them with `lazy from`.
"""
