"""Rate limits and pauses that several processes share through Redis."""

import re
import uuid
from collections.abc import Sequence
from typing import override
from urllib.parse import quote, unquote

lazy import redis

from rest_core.errors import ConfigError
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.masking import register_secret
from rest_core.http.errors import RequestError
from rest_core.http.rate_limit import WINDOW_SAFETY_FACTOR, Quota, SlidingWindowLimiter

logger = get_masking_logger(__name__)

_REDIS_TIMEOUT_SECONDS = 10
_URL_WITH_PASSWORD_PATTERN = re.compile(r"(?P<prefix>\w+://[^:/@]*:)(?P<password>.*)(?P<suffix>@[^@]*)", re.DOTALL)

# KEYS: the pause key, then a sorted set of request start times for each window.
# ARGV: a unique request ID, then the request count and the duration of each window.
# Returns 0 if the request was counted, the time to wait if a window is full, or the negated time of a pause.
# All times are milliseconds by the clock of Redis, so the clocks of the clients need not agree.
_ACQUIRE_SCRIPT = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local pause = redis.call('PTTL', KEYS[1])
if pause > 0 then return -pause end
local wait = 0
for i = 2, #KEYS do
  local count, span = tonumber(ARGV[2 * i - 2]), tonumber(ARGV[2 * i - 1])
  redis.call('ZREMRANGEBYSCORE', KEYS[i], '-inf', now - span)
  local oldest = redis.call('ZRANGE', KEYS[i], -count, -count, 'WITHSCORES')[2]
  if oldest then wait = math.max(wait, oldest + span - now) end
end
if wait > 0 then return wait end
for i = 2, #KEYS do
  redis.call('ZADD', KEYS[i], now, ARGV[1])
  redis.call('PEXPIRE', KEYS[i], ARGV[2 * i - 1])
end
return 0
"""
# Extends the pause key KEYS[1] to at least ARGV[1] milliseconds.
_PAUSE_SCRIPT = (
    "if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], 1, 'PX', ARGV[1]) end"
)


class RedisRateLimiter(SlidingWindowLimiter):
    """A rate limiter that shares its pauses, and its windows of equal duration, with other processes.

    Args:
        url: The `rate_limit_store` setting.
        api_id: Identifies the API. Only processes with the same value share limits.

    Raises:
        ConfigError: If redis-py is not installed, or `url` is invalid.
    """

    def __init__(self, url: str, api_id: str) -> None:
        super().__init__()
        redis_client = _create_redis_client(url)
        self._run_acquire_script = redis_client.register_script(_ACQUIRE_SCRIPT)
        self._run_pause_script = redis_client.register_script(_PAUSE_SCRIPT)
        self._key_prefix = f"singer-rest:{{{api_id}}}"
        self._pause_key = f"{self._key_prefix}:pause"

    @override
    def pause(self, seconds: float) -> None:
        super().pause(seconds)
        try:
            self._run_pause_script([self._pause_key], [_to_milliseconds(seconds)])
        except redis.RedisError as error:  # Raising would discard the response that requested the pause.
            logger.warning(
                "Cannot share the rate limit pause with other processes: %s. Check `rate_limit_store`", error
            )

    @override
    def try_acquire(self, quotas: Sequence[Quota]) -> float:
        local_pause_seconds = super().try_acquire(())
        if local_pause_seconds:
            return local_pause_seconds

        keys = [self._pause_key]
        arguments: list[str | int] = [uuid.uuid4().hex]
        for scope, rate in quotas:
            keys.append(f"{self._key_prefix}:{scope}:{rate.period_seconds:g}")
            arguments += [rate.request_count, _to_milliseconds(rate.period_seconds * WINDOW_SAFETY_FACTOR)]
        try:
            result_milliseconds = int(self._run_acquire_script(keys, arguments))
        except redis.RedisError as error:
            raise RequestError(f"Redis error at `rate_limit_store`: {error}", is_fatal=True) from None

        wait_seconds = abs(result_milliseconds) / 1000
        if result_milliseconds < 0:
            logger.warning(
                "Another process was rate limited by the server; pausing all requests for %.1f s", wait_seconds
            )
            super().pause(wait_seconds)
        return wait_seconds


def _create_redis_client(url: str) -> redis.Redis:
    try:
        redis_client = redis.Redis.from_url(
            _escape_password(url),
            socket_timeout=_REDIS_TIMEOUT_SECONDS,
            socket_connect_timeout=_REDIS_TIMEOUT_SECONDS,
        )
        redis_client.connection_pool.make_connection()  # Validates the URL's options, without connecting.
    except ImportError as error:
        raise ConfigError(
            "rate_limit_store: redis-py is not installed. Install singer-rest with the `redis` extra"
        ) from error
    except ValueError, TypeError:
        example = "redis://:password@host:6379/0, or rediss://… for TLS"
        raise ConfigError(f"rate_limit_store: must be a valid Redis URL, such as {example}") from None
    return redis_client


def _escape_password(url: str) -> str:
    """Percent-encode the password in `url`, which may already be encoded, and register it as a secret."""
    url_match = _URL_WITH_PASSWORD_PATTERN.fullmatch(url)
    if not url_match:
        return url
    password = unquote(url_match["password"])
    register_secret(password)
    return url_match["prefix"] + quote(password, safe="") + url_match["suffix"]


def _to_milliseconds(seconds: float) -> int:
    """Convert `seconds` to the next greater integer of milliseconds, because Redis rejects an expiry of 0."""
    return int(seconds * 1000) + 1
