"""The jobs that the builder sends to a worker, and their results. All text in a result is masked and bounded."""

from msgspec import Struct, field


class Job(Struct, tag=True, kw_only=True):
    """The base class of the jobs. `config_path` is the file to use as `--config`."""

    config_path: str


class PreviewJob(Job):
    """Fetches the first page of a stream into `cache_directory`, or with `use_cache` reads it from there."""

    stream_name: str
    cache_directory: str
    use_cache: bool


class PaginationJob(Job):
    """Follows the pages of a stream's first query."""

    stream_name: str


class IncrementalJob(Job):
    """Syncs a stream twice, the second time with the state of the first."""

    stream_name: str


class GenerateJob(Job):
    """Runs `--init` for the plugin with `role`."""

    role: str
    location: str
    endpoint_names: list[str] = field(default_factory=list)
    is_read_only_confirmed: bool = False


class WriteJob(Job):
    """Renders the request for one record, or with `is_dry_run` false sends it."""

    stream_name: str
    record_json: str
    primary_keys: list[str]
    is_dry_run: bool


type AnyJob = PreviewJob | PaginationJob | IncrementalJob | GenerateJob | WriteJob


class Result(Struct, kw_only=True):
    """The base class of the results. After an `error`, the other fields describe what happened before it."""

    error: str = ""
    warnings: list[str] = field(default_factory=list)


class TreeNode(Struct, kw_only=True):
    """A value in a response.

    Attributes:
        path: The keys and indexes from the body to the value, or the name of a header.
        kind: `object`, `list`, `scalar`, `header`, or `note` for a node that is no value.
    """

    label: str
    text: str = ""
    kind: str = "note"
    path: tuple[str | int, ...] = ()
    children: list[TreeNode] = field(default_factory=list)


class ExchangeView(Struct, kw_only=True):
    """A request and its response. `request_lines` has one line for each parameter, header and line of the body."""

    request_url: str
    request_lines: list[str]
    status_code: int
    body_size: int
    body_text: str


class PreviewResult(Result):
    """The first page of a stream.

    Attributes:
        is_cache_miss: Whether the cache has no response for the stream's current request.
        record_path: The keys from the body to the records, or None if they are unknown.
        column_labels: The type and the role of each column, by name.
        rows: The text of each cell. A null is None.
        sample_json: The first record.
    """

    is_cache_miss: bool = False
    exchange: ExchangeView | None = None
    nodes: list[TreeNode] = field(default_factory=list)
    record_path: tuple[str, ...] | None = None
    record_count: int = 0
    column_labels: dict[str, str] = field(default_factory=dict)
    rows: list[list[str | None]] = field(default_factory=list)
    primary_keys: list[str] = field(default_factory=list)
    sample_json: str = ""


class PaginationResult(Result):
    """The pages of a query. `request_lines` has its first two requests. `end_reason` is empty if unfinished."""

    record_counts: list[int] = field(default_factory=list)
    repeated_count: int = 0
    request_lines: list[list[str]] = field(default_factory=list)
    end_reason: str = ""


class SyncReport(Struct, kw_only=True):
    """One run of a stream: its first request, the records that it received and emitted, and its final state."""

    request_lines: list[str]
    received_count: int
    emitted_count: int
    state_text: str


class IncrementalResult(Result):
    """Two consecutive runs."""

    runs: list[SyncReport] = field(default_factory=list)


class GenerateResult(Result):
    """A generated config. `secrets_by_placeholder` has the credentials in the source, and is never displayed."""

    text: str = ""
    secrets_by_placeholder: dict[str, str] = field(default_factory=dict)


class WriteResult(Result):
    """The requests that a dry run printed, or those that were sent."""

    dry_run_text: str = ""
    exchanges: list[ExchangeView] = field(default_factory=list)
    sent_count: int = 0
