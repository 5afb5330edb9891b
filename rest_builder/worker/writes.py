"""Renders or sends the request for one record, as `target-rest --preview` does."""

from rest_builder.worker.display import MAX_TEXT_LENGTH, build_exchange_view, format_value
from rest_builder.worker.messages import WriteJob, WriteResult
from rest_builder.worker.settings import load_trial_config
from rest_core.errors import RestError
from rest_core.helpers.json import dumps, loads
from rest_core.http.client import HttpExchange
from target_rest.cli.preview import capture_dry_run, get_write_responses, run_preview_pipeline
from target_rest.config import TargetConfig
from target_rest.target import RestTarget


def run_write_job(job: WriteJob, result: WriteResult) -> None:
    """Fill `result` with the requests for the record.

    Raises:
        RestError: If the config or the record is invalid, or the write fails.
    """
    target = RestTarget(config=load_trial_config(job.config_path, TargetConfig))
    singer_input = _build_singer_input(job)
    if job.is_dry_run:
        result.dry_run_text = format_value(capture_dry_run(target, singer_input).strip(), MAX_TEXT_LENGTH)
        return
    if target.validated_config.dry_run:
        raise RestError("`dry_run` is set, so nothing was sent")

    exchanges: list[HttpExchange] = []
    target.client.event_hooks.response.append(exchanges.append)
    try:
        result.sent_count = run_preview_pipeline(target, target.client, singer_input, dry_run=False)
    finally:
        result.exchanges = [build_exchange_view(response) for response in get_write_responses(exchanges)]


def _build_singer_input(job: WriteJob) -> bytes:
    record = loads(job.record_json)
    # The sample is the only evidence of the stream's fields, and a tombstone field may be absent from it.
    properties: dict[str, object] = {name: {} for name in (*record, "_sdc_deleted_at")}
    schema = {"type": "object", "properties": properties}
    messages = [
        {"type": "SCHEMA", "stream": job.stream_name, "schema": schema, "key_properties": job.primary_keys},
        {"type": "RECORD", "stream": job.stream_name, "record": record},
    ]
    return b"".join(dumps(message) + b"\n" for message in messages)
