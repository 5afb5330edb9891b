"""The settings with which a generated config addresses resources by the keys that the API assigned."""

from rest_core.scaffold.yaml_writer import CommentedValue, RawTemplate

# An API may assign the ID 0, which is false.
STORED_ID_CONDITION = RawTemplate("{{ stored.id is not none }}")
SYNC_STORE_SETTING = CommentedValue(
    "target-rest.db",
    "This file maps your primary keys to the IDs that the API assigns. Keep it, or a rerun creates duplicates.",
)
