"""The format of a stream's entry in `bookmarks`, in the Singer state.

Users have this data stored, so no key may be renamed and no list reordered.
Every field can be null, because a field is cleared by setting it to null.

Meltano deep-merges the state of a `--full-refresh` run, which had no input
state, into the state that it has stored. Two rules keep the result correct:

- A run writes every field that it could read, if only as null. An absent field would keep its old value.
- An object is never stored in a field that can be null, where the merge fails or mixes old and new keys.
  It is wrapped in a list, which the merge replaces.
"""

from typing import Any, TypedDict

from rest_core.helpers.json import Record

STATE_VERSION = 1

# The ID of a window sync, then the token, page count and record count of its next page. It is stored as a list.
type StoredPagePosition = tuple[str, Any, int, int]


class BookmarkState(TypedDict, total=False):
    """The bookmark of one consumer in one partition.

    Attributes:
        replication_key: The column from which the bookmark was taken.
        replication_key_value: The bookmark, in the API's own format.
        reread_from: Set if a sorted sync did not finish. Its single item is the
            value from which records may be missing, or null for `start_date`.
        token: The change token that `incremental.token` selected.
        token_object: Replaces `token` if the token is an object, which is its single item.
        seen: The space-separated hashes of the emitted records that the next
            run will receive again.
        seen_packed: Replaces `seen` for many records: the concatenated hashes, in base64.
        seen_to: The largest replication key value among those records.
        short_of_total: Whether the previous run did not advance the bookmark
            because it received fewer records than the API's total.
    """

    replication_key: str | None
    replication_key_value: Any
    reread_from: list[Any] | None
    token: Any
    token_object: list[Record] | None
    seen: str | None
    seen_packed: str | None
    seen_to: Any
    short_of_total: bool | None


class PartitionState(BookmarkState, total=False):
    """An item of `partitions`, as in the SDK's state.

    Attributes:
        context: The `_parent_*` and `_each_*` values of the partition.
    """

    context: Record


class ResumeState(TypedDict, total=False):
    """The progress of an unfinished full-table sync with `resume: true`.

    Attributes:
        owner: The fingerprint of the query, its pagination and the selected streams.
        env: The hashes of the environment variables that the query uses.
        finished: The IDs of the window syncs that are complete.
        pages: The next page of each window sync that is in progress.
    """

    owner: str
    env: dict[str, str]
    finished: list[str]
    pages: list[StoredPagePosition]


class StreamState(BookmarkState, total=False):
    """The state of one stream.

    A child stream that syncs only for changed parent records also has the key
    `parent` or `parent_<hash>`. Its value is a nested `StreamState` with the
    child's own bookmarks on the parent stream.

    Attributes:
        state_version: The version of this format.
        query: The fingerprint of the query that created the bookmarks.
        env: The hashes of the environment variables that the query uses, by name.
        shard: The fingerprint of the shard that created them.
        partitions: The bookmarks of a partitioned stream.
        columns: The column types that earlier runs inferred.
        for_each_keys: The key field of each `file` or `sql` source in `for_each`.
        list_lengths: The longest list at each level of a stream that unnests the entities of a delta link.
        deletes: Its single item is the `DeleteProgress` of a stream with `detect_deletes`.
        resume_checkpoint: Its single item is the progress of an unfinished full-table sync. It is empty after that.
        resume: The same progress without the list. It is read, but written only as null.
    """

    state_version: int
    query: str | None
    env: dict[str, str]
    shard: str | None
    partitions: list[PartitionState] | None
    columns: dict[str, Any] | None
    for_each_keys: dict[str, str] | None
    list_lengths: list[int] | None
    deletes: list[Record] | None
    resume_checkpoint: list[ResumeState] | None
    resume: ResumeState | None
