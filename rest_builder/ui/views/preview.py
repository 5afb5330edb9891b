"""The preview of a stream: the response above, and the records as a typed grid below."""

from nicegui import ui

from rest_builder.ui.job_panels import JobRunner, add_result_notices
from rest_builder.ui.session import SampleRecord, Session
from rest_builder.ui.views.response_tree import ResponseTree
from rest_builder.ui.widgets import add_box, add_code, add_empty_state, add_notice
from rest_builder.worker.messages import ExchangeView, PreviewJob, PreviewResult
from rest_core.console.logging import pluralize

_REQUEST_KEY = ("is_preview_requested",)
_NUMERIC_TYPES = ("integer", "number")
_MIN_COLUMN_WIDTH_PIXELS = 70
_MAX_COLUMN_WIDTH_PIXELS = 300
_PIXELS_PER_CHARACTER = 6.6
_CELL_PADDING_PIXELS = 30


def request_preview(session: Session) -> None:
    """Make the next panel send the request, instead of using the cached response."""
    session.view_state[_REQUEST_KEY] = True


class PreviewPanel:
    """Sends the request only when asked to. After any other change, it processes the cached response again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cache_directory = session.workspace.get_cache_directory(session.document)
        self._result = PreviewResult()
        self._tree: ResponseTree | None = None
        with add_box("preview"):
            self._job_runner = JobRunner(session)
            self._notice_area = add_box("stack notices")
            self._response_area = add_box("panel response-panel")
            self._records_area = add_box("panel records-panel")

    def start(self) -> None:
        """Show the last result, and start the job that brings it up to date."""
        session = self._session
        version, result = session.view_state.get(self._state_key, (None, PreviewResult()))
        self._show_result(result)
        session.on_change(self._refresh_from_cache)
        if session.view_state.pop(_REQUEST_KEY, False):
            self._start_job("Sending the request…", use_cache=False)
        elif version != session.document.version:
            self._refresh_from_cache()

    @property
    def _state_key(self) -> tuple[object, ...]:
        return ("preview", self._session.document.path, self._session.item_name)

    def _refresh_from_cache(self) -> None:
        if self._tree:
            self._tree.update_actions()
        if any(path.is_dir() for path in self._cache_directory.iterdir()):
            self._start_job("Applying the settings to the cached response…", use_cache=True)

    def _start_job(self, status: str, *, use_cache: bool) -> None:
        session = self._session
        version = session.document.version
        job = PreviewJob(
            config_path=str(session.write_snapshot()),
            stream_name=session.item_name,
            cache_directory=str(self._cache_directory),
            use_cache=use_cache,
        )

        def handle_result(result: PreviewResult) -> None:
            if use_cache and result.exchange is None:  # The response stays, so that a wrong pick can be corrected.
                result.exchange = self._result.exchange
                result.nodes = self._result.nodes
                result.record_path = self._result.record_path
            session.view_state[self._state_key] = (version, result)
            if result.sample_json:
                sample = SampleRecord(job.stream_name, result.sample_json, result.primary_keys)
                session.shared.samples[job.stream_name] = sample
            self._show_result(result)

        self._job_runner.start(status, job, PreviewResult, handle_result)

    def _show_result(self, result: PreviewResult) -> None:
        has_same_response = self._tree is not None and result.nodes[:1] == self._result.nodes[:1]
        self._result = result
        with self._notice_area.clear():
            add_result_notices(result)
            if result.is_cache_miss and result.exchange:
                add_notice("info", "The request has changed since this response. Send it again.")

        self._response_area.set_visibility(result.exchange is not None)
        if self._tree and has_same_response:
            self._tree.update_actions()
        elif result.exchange:
            with self._response_area.clear():
                self._add_response(result.exchange, result)
        with self._records_area.clear():
            self._add_records(result)

    def _add_response(self, exchange: ExchangeView, result: PreviewResult) -> None:
        with add_box("line panel-header"):
            add_status_tag(exchange.status_code)
            ui.label(exchange.request_url).classes("grow ellipsis monospace")
            ui.label(pluralize(exchange.body_size, "byte")).classes("muted no-wrap")
            toggle = ui.toggle(["Tree", "Raw", "Request"], value="Tree").props("no-caps unelevated dense")
            toggle.classes("segmented small")
        with add_box("panel-content").bind_visibility_from(toggle, "value", value="Tree"):
            self._tree = ResponseTree(self._session, result.nodes, lambda: self._result.record_path)
        with add_box("panel-content").bind_visibility_from(toggle, "value", value="Raw"):
            add_code(exchange.body_text)
        with add_box("panel-content").bind_visibility_from(toggle, "value", value="Request"):
            add_code("\n".join(exchange.request_lines))

    def _add_records(self, result: PreviewResult) -> None:
        if result.rows:
            with add_box("line panel-header"):
                ui.label("Records").classes("panel-title grow")
                ui.label(f"{len(result.rows):,} of {result.record_count:,} on the first page").classes("muted")
            add_grid(result.column_labels, result.rows)
        elif result.exchange is None and result.error:
            add_empty_state("o_cloud_off", "No response", "See the message above.")
        elif result.exchange is None:
            add_empty_state("o_send", "No response yet", "Send the request to see the response and its records.")
        elif result.is_cache_miss or result.error:
            add_empty_state("o_table_chart", "No records", "See the message above.")
        else:
            add_empty_state("o_table_chart", "No records", "If the response has records, select their list.")


def add_status_tag(status_code: int) -> None:
    """Add an HTTP status code, colored by its class."""
    ui.label(str(status_code)).classes("tag success" if status_code < 400 else "tag error")


def add_grid(column_labels: dict[str, str], rows: list[list[str | None]]) -> ui.aggrid:
    """Add a grid whose header has each column's name above its label."""
    column_definitions = []
    for index, (name, label) in enumerate(column_labels.items()):
        texts = [name, label, *(row[index] or "" for row in rows)]
        width = max(map(len, texts)) * _PIXELS_PER_CHARACTER + _CELL_PADDING_PIXELS
        column = {
            "headerName": label,
            "field": f"c{index}",
            "width": min(max(width, _MIN_COLUMN_WIDTH_PIXELS), _MAX_COLUMN_WIDTH_PIXELS),
            "headerClass": "key-column" if "," in label else "type-label",
            "cellClass": "numeric-cell" if label.startswith(_NUMERIC_TYPES) else None,
        }
        column_definitions.append({"headerName": name, "children": [column]})
    options = {
        "columnDefs": column_definitions,
        "rowData": [{f"c{index}": text for index, text in enumerate(row)} for row in rows],
        "defaultColDef": {
            "sortable": False,
            "cellDataType": False,
            ":valueFormatter": "(cell) => cell.value ?? 'null'",
        },
        "rowHeight": 28,
        "headerHeight": 22,
        "groupHeaderHeight": 26,
        "enableCellTextSelection": True,
        # The arrow keys move between cells, and Tab leaves the grid.
        ":tabToNextCell": "() => false",
        ":tabToNextHeader": "() => false",
    }
    return ui.aggrid(options, auto_size_columns=False).classes("grid")
