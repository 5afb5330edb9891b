"""The parts of an `HttpClient` that depend only on its config."""

from rest_core.config.connection import ConnectionConfig
from rest_core.errors import TemplateError
from rest_core.helpers.urls import split_url
from rest_core.http.rate_limit import SlidingWindowLimiter
from rest_core.templates.template import compile_template
lazy from rest_core.http.redis_rate_limit import RedisRateLimiter


def render_static_base_url(config: ConnectionConfig) -> str:
    """Return the rendered `base_url`, or "" if it uses a value that is only known after authentication."""
    try:
        return compile_template(config.base_url).render_text(config.build_template_context()).strip()
    except TemplateError:
        return ""


def create_rate_limiter(config: ConnectionConfig, base_url: str) -> SlidingWindowLimiter:
    """Create a local limiter, or with `rate_limit_store` one that all clients of the same API share."""
    if not config.rate_limit_store:
        return SlidingWindowLimiter()
    if base_url:
        api_id = str(split_url(base_url)[0])
    else:
        identifying_url = getattr(config.auth, "token_url", config.base_url)
        api_id = identifying_url.partition("?")[0]
    return RedisRateLimiter(config.rate_limit_store, api_id)
