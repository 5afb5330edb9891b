"""The HTTP clients for `--record` and `--replay`.

Authentication requests are not recorded. A replay starts with the recorded, masked credentials, so it needs no key
file and does not use the token store.
"""

import tempfile
import threading
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, override
from urllib.parse import unquote

from urllib3 import HTTPHeaderDict

from rest_core.auth import create_authenticator, register_url_credentials
from rest_core.config.connection import ConnectionConfig, TlsConfig
from rest_core.config.request import StepConfig
from rest_core.errors import RestError
from rest_core.formats.body import READ_CHUNK_BYTES, iter_chunks
from rest_core.helpers.datetimes import freeze_current_time, get_current_time
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.masking import MASK, mask_text, mask_values, register_secret
from rest_core.http.auth import Authenticator, Credentials
from rest_core.http.builder import BuiltRequest, Redirect
from rest_core.http.client import ClientFactory, HttpClient, RequestAttempt
from rest_core.http.errors import RequestError
from rest_core.http.redaction import register_config_secrets
from rest_core.http.request import Request
from rest_core.recording.body_redaction import iter_credential_values
from rest_core.recording.cassette import Cassette, CassetteMetadata, RecordedResponse
from rest_core.recording.matching import PLACEHOLDER_BASE_URL, BaseUrlRewriter, RequestMatcher, RequestSignature
from rest_core.recording.segments import spool_chunks
from rest_core.response import Response
from rest_core.templates.template import compile_template

logger = get_masking_logger(__name__)

_MAX_REPLAY_SLEEP_SECONDS = 0.01


class MissingRecordingError(RequestError):
    """A replay has no recorded response for a request."""


def create_recording_factory(directory: Path, command: str) -> ClientFactory:
    """Freeze the clock, and return a factory of clients that record into the subdirectory `command` of `directory`.

    Raises:
        RestError: If the subdirectory cannot be created.
    """
    cassette = Cassette(directory / command)
    try:
        cassette.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RestError(f"--record: the directory {directory} cannot be written: {error.strerror}") from error
    freeze_current_time(get_current_time())
    return partial(RecordingClient, cassette)


def create_replay_factory(directory: Path, command: str) -> ClientFactory:
    """Set the clock to the recorded time, and return a factory of clients that replay the recording of `command`.

    Raises:
        RestError: If `directory` has no readable recording for `command`.
    """
    cassette = Cassette(directory / command)
    freeze_current_time(cassette.read_metadata().started_at)
    return partial(ReplayClient, cassette)


@dataclass(frozen=True, slots=True, kw_only=True)
class _PendingResponse:
    """An unmasked response that is buffered until the run ends. Its body is in the client's spool file."""

    signature: RequestSignature
    partition_key: str
    status_code: int
    headers: dict[str, str]
    body_offset: int
    body_size: int
    is_step_response: bool


class RecordingClient(HttpClient):
    """Sends requests normally, and saves the responses to a cassette when it is closed.

    Saving is deferred because only a later request may reveal that a value in a response is a secret.
    """

    def __init__(self, cassette: Cassette, config: ConnectionConfig) -> None:
        super().__init__(config, create_authenticator=create_authenticator)
        self._cassette = cassette
        self._recording_lock = threading.Lock()
        self._spool_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._pending_responses: list[_PendingResponse] = []
        self._step_credential_values: set[str] = set()
        # `_start_matching` replaces these three when the first response arrives.
        self._metadata = CassetteMetadata(get_current_time(), PLACEHOLDER_BASE_URL, {})
        self._url_rewriter = BaseUrlRewriter(PLACEHOLDER_BASE_URL)
        self._matcher: RequestMatcher | None = None

    @override
    def send_attempt(self, request: Request, authenticator: Authenticator, redirect: Redirect | None) -> RequestAttempt:
        attempt = super().send_attempt(request, authenticator, redirect)
        built_request, credentials, result = attempt
        if not isinstance(result, Response) or request.endpoint.is_auth_request:
            return attempt

        with self._recording_lock:
            if not self._spool_file.closed:
                matcher = self._matcher or self._start_matching(built_request, credentials)
                self._buffer_response(matcher, request, redirect, result)
        return attempt

    @override
    def close(self) -> None:
        super().close()
        with self._recording_lock, closing(self._spool_file):
            if self._pending_responses:
                self._save_recording()

    def _start_matching(self, built_request: BuiltRequest, credentials: Credentials) -> RequestMatcher:
        """Create the matcher from the first request, because `base_url` may depend on the credentials."""
        base_url = compile_template(self.config.base_url).render_text(built_request.template_context).strip()
        has_secret = MASK in mask_text(base_url) or "@" in base_url
        self._metadata = CassetteMetadata(
            started_at=self._metadata.started_at,
            base_url=PLACEHOLDER_BASE_URL if has_secret else base_url,
            credentials=mask_values(credentials),
        )
        self._url_rewriter = BaseUrlRewriter(base_url)
        self._matcher = RequestMatcher(self.config, self._url_rewriter, self._metadata.credentials)
        return self._matcher

    def _buffer_response(
        self, matcher: RequestMatcher, request: Request, redirect: Redirect | None, response: Response
    ) -> None:
        is_step_response = isinstance(request.endpoint.request_config, StepConfig)
        if is_step_response:
            self._step_credential_values.update(iter_credential_values(response.data_or_text))
        pending_response = _PendingResponse(
            signature=matcher.build_signature(request, redirect),
            partition_key=matcher.build_partition_key(request),
            status_code=response.status_code,
            headers={name: response.headers[name] for name in response.headers},
            body_offset=self._spool_file.tell(),
            body_size=response.body.size,
            is_step_response=is_step_response,
        )
        self._pending_responses.append(pending_response)
        self._spool_file.writelines(iter_chunks(response.body.open()))

    def _save_recording(self) -> None:
        self._register_forwarded_step_credentials()
        responses_by_key = defaultdict[str, list[_PendingResponse]](list)
        for response in self._pending_responses:
            responses_by_key[response.signature.mask_secrets().key].append(response)

        self._cassette.start_recording(self._metadata)
        response_count = 0
        for all_responses in responses_by_key.values():
            responses = _drop_refreshed_401s(all_responses)
            signature = responses[0].signature.mask_secrets()
            self._cassette.write_responses(signature, map(self._load_masked_response, responses))
            response_count += len(responses)
        self._pending_responses.clear()
        logger.info("Recorded %d responses in %s", response_count, self._cassette.path)

    def _register_forwarded_step_credentials(self) -> None:
        """Register as secrets the credentials that a `before` step returned and a later request contained.

        In a replay the step returns a mask, so the signature of the later request must contain the mask too.
        """
        request_text = "\n".join(part for response in self._pending_responses for part in response.signature.parts)
        request_text += unquote(request_text)
        register_secret([value for value in self._step_credential_values if value in request_text])

    def _load_masked_response(self, pending_response: _PendingResponse) -> tuple[str, RecordedResponse]:
        """Return the partition key hash and the masked response, as `Cassette.write_responses` takes them."""
        self._spool_file.seek(pending_response.body_offset)
        remaining_sizes = range(pending_response.body_size, 0, -READ_CHUNK_BYTES)
        body = spool_chunks(self._spool_file.read(min(size, READ_CHUNK_BYTES)) for size in remaining_sizes)
        response = RecordedResponse(pending_response.status_code, pending_response.headers, body)
        masked_response = response.mask_secrets(
            self._url_rewriter, mask_credential_fields=pending_response.is_step_response
        )
        partition_hash = compute_fingerprint(mask_text(pending_response.partition_key))
        return partition_hash, masked_response


class ReplayClient(HttpClient):
    """Serves responses from a cassette, with no network access, rate limiting or long delays."""

    is_offline = True

    def __init__(self, cassette: Cassette, config: ConnectionConfig) -> None:
        register_config_secrets(config)
        metadata = cassette.read_metadata()
        authenticator = _ReplayAuthenticator(metadata.credentials)
        super().__init__(_build_offline_config(config, metadata), create_authenticator=lambda _: authenticator)
        register_url_credentials(self.base_url)

        self._cassette = cassette
        self._url_rewriter = BaseUrlRewriter(self.base_url)
        self._matcher = RequestMatcher(config, self._url_rewriter, metadata.credentials)
        self._replay_lock = threading.Lock()
        self._replay_counts = Counter[tuple[str, str | None]]()  # By request key and partition key hash.

    @override
    def sleep(self, seconds: float) -> None:
        super().sleep(min(seconds, _MAX_REPLAY_SLEEP_SECONDS))

    @override
    def send_attempt(self, request: Request, authenticator: Authenticator, redirect: Redirect | None) -> RequestAttempt:
        credentials = authenticator.get_credentials()
        built_request = self.request_builder.build_request(request, credentials, redirect)
        prepared_request = built_request.prepared_request

        signature = self._matcher.build_signature(request, redirect)
        recorded_response = self._find_response(signature, self._matcher.build_partition_key(request))
        if recorded_response is None:
            raise MissingRecordingError(
                f"{prepared_request.method} {prepared_request.url} is not in the recording {self._cassette.path}. "
                "If the config, the state or the input records have changed, create a new recording with --record",
                is_fatal=True,
            )

        headers = HTTPHeaderDict({**recorded_response.headers, "Content-Length": str(recorded_response.body.size)})
        response = Response(
            str(prepared_request.method),
            str(prepared_request.url),
            recorded_response.status_code,
            headers,
            recorded_response.body,
            request=prepared_request,
            options=request.endpoint.decode_options,
            limits=self.config.limits,
        )
        self.request_counts[request.endpoint.name] += 1
        for hook in self.attempt_hooks:
            hook(prepared_request, response)
        return RequestAttempt(built_request, credentials, response)

    def _find_response(self, signature: RequestSignature, partition_key: str) -> RecordedResponse | None:
        # The unmasked signature is first, because a dummy secret such as `test` may also be a word in the path.
        for request_key in dict.fromkeys([signature.key, signature.mask_secrets().key]):
            if recorded_hashes := self._cassette.read_partition_hashes(request_key):
                index = self._select_response_index(request_key, partition_key, recorded_hashes)
                response = self._cassette.read_response(request_key, index)
                return response.restore_base_url(self._url_rewriter)
        return None

    def _select_response_index(self, request_key: str, partition_key: str, recorded_hashes: list[str]) -> int:
        """Select the next response of the same partition, or of any partition if that one was not recorded.

        A request that is sent more often than it was recorded gets its last response again.
        """
        candidate_hashes = [compute_fingerprint(partition_key), compute_fingerprint(mask_text(partition_key))]
        partition_hash = next((candidate for candidate in candidate_hashes if candidate in recorded_hashes), None)
        indexes = [
            index
            for index, recorded_hash in enumerate(recorded_hashes)
            if partition_hash is None or recorded_hash == partition_hash
        ]
        with self._replay_lock:
            replay_count = self._replay_counts[request_key, partition_hash]
            self._replay_counts[request_key, partition_hash] += 1
        return indexes[min(replay_count, len(indexes) - 1)]


class _ReplayAuthenticator(Authenticator):
    """Returns the recorded credentials, which never expire."""

    def __init__(self, credentials: Credentials) -> None:
        super().__init__()
        self._recorded_credentials = credentials

    @override
    def get_credentials(self) -> Credentials:
        return self._recorded_credentials


def _drop_refreshed_401s(responses: list[_PendingResponse]) -> list[_PendingResponse]:
    """Remove each 401 that was retried after a token refresh, because a replay never refreshes its credentials."""
    last_responses = {response.partition_key: response for response in responses}
    return [
        response
        for response in responses
        if response.status_code != HTTPStatus.UNAUTHORIZED or response is last_responses[response.partition_key]
    ]


def _build_offline_config(config: ConnectionConfig, metadata: CassetteMetadata) -> ConnectionConfig:
    """Remove the settings that need certificate files, other servers or real credentials."""
    overrides: dict[str, Any] = {"tls": TlsConfig(), "proxy": None, "rate_limit_store": None}
    if "auth" in compile_template(config.base_url).root_variables:
        overrides["base_url"] = metadata.base_url
    return config.model_copy(update=overrides)
