"""Run templated SQL queries, with bound parameters, on any SQLAlchemy database."""

import base64
import datetime as dt
import re
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

lazy import sqlalchemy

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.helpers.masking import register_secret
from rest_core.helpers.text import to_text
from rest_core.templates.context import TemplateContext
from rest_core.templates.escaping import render_sql
from rest_core.templates.template import compile_template

type ConnectionHook = Callable[[Any, str, dict[str, Any]], None]
"""Takes the driver's connection, the rendered query and its parameters."""

_IN_MEMORY_DATABASE_URL = "sqlite://"
# Matches `in (:p0)` and `in ((:p0))`. `render_sql` puts parentheses around every parameter.
_IN_OPERAND_PATTERN = re.compile(r"\bin\s*(?P<open>\(\s*)?\(:(?P<name>p\d+)\)(?(open)\s*\))", re.IGNORECASE)
_SQLITE_MISSING_TABLE_PREFIX = "no such table: "  # SQLite has no specific error code for this.
_SQLITE_MAX_INTEGER = 2**63 - 1


class MissingTableError(RestError):
    """A SQLite query refers to a table that does not exist."""

    def __init__(self, message: str, table_name: str) -> None:
        super().__init__(message)
        self.table_name = table_name


def execute_query(
    sql: str, url: str | None, template_context: TemplateContext, *, on_connect: ConnectionHook | None = None
) -> Iterator[Record]:
    """Run a query and yield each row as a record of JSON-compatible values.

    Args:
        sql: The query template. Its values are bound as parameters. A list after `in` is expanded into its
            items; any other list or object is bound as JSON.
        url: The SQLAlchemy database URL, or None for an empty in-memory SQLite database.
        template_context: The variables of the template.
        on_connect: Prepares the connection before the query runs.

    Raises:
        MissingTableError: If a SQLite table does not exist.
        RestError: If the query fails for any other reason.
    """
    query, parameters = render_sql(compile_template(sql), template_context)
    query, list_names = _rewrite_in_operands(query, parameters)
    list_bindings = [sqlalchemy.bindparam(name, expanding=True) for name in list_names]  # type: ignore[var-annotated]
    statement = sqlalchemy.text(query).bindparams(*list_bindings)

    # The causes are suppressed because a driver's exception may contain the database password.
    try:
        engine = _get_engine(url or _IN_MEMORY_DATABASE_URL)
        bound_values = _convert_parameters(parameters, list_names, engine.name)
        with engine.connect() as connection:
            if on_connect:
                on_connect(connection.connection.driver_connection, query, parameters)
            for row in connection.execute(statement, bound_values).mappings():
                yield {name: _to_json_value(value) for name, value in row.items()}
    except ImportError as error:
        raise RestError(f"the database driver is not installed: {error}") from None
    except (sqlalchemy.exc.SQLAlchemyError, ValueError) as error:  # SQLAlchemy does not wrap a driver's ValueError.
        raise _convert_driver_error(error) from None


def parse_database_url(url: str) -> sqlalchemy.URL:
    """Parse a SQLAlchemy URL and register its password as a secret. PostgreSQL's default driver is psycopg.

    Raises:
        RestError: If `url` is malformed.
    """
    try:
        database_url = sqlalchemy.make_url(url)
    except ValueError, sqlalchemy.exc.ArgumentError:
        raise RestError("the database URL must be of the form `postgresql://user:password@host:5432/db`") from None
    register_secret(database_url.password)

    if database_url.drivername in ("postgres", "postgresql"):
        return database_url.set(drivername="postgresql+psycopg")
    return database_url


def to_sqlite_value(value: Any) -> Any:
    """Convert a value to a SQLite type. A value that SQLite cannot store exactly becomes a string."""
    if isinstance(value, Decimal):
        approximation = float(value)
        is_exact = Decimal(repr(approximation)) == value
        return approximation if is_exact else to_text(value)
    if value is None or isinstance(value, (str, float, bytes)):
        return value
    if isinstance(value, int) and abs(value) <= _SQLITE_MAX_INTEGER:
        return value
    return to_text(value)


def _rewrite_in_operands(query: str, parameters: dict[str, Any]) -> tuple[str, list[str]]:
    """Remove the parentheses around each list parameter after `in`, because SQLAlchemy adds its own.

    Returns:
        The rewritten query and the names of those parameters.
    """
    list_names = []
    rewritten_query = query
    for match in _IN_OPERAND_PATTERN.finditer(query):
        name = match["name"]
        if isinstance(parameters.get(name), list):
            rewritten_query = rewritten_query.replace(match[0], f"in :{name} ")
            list_names.append(name)
    return rewritten_query, list_names


@cache
def _get_engine(url: str) -> sqlalchemy.Engine:
    database_url = parse_database_url(url)
    connect_args = {}
    if database_url.get_backend_name() == "sqlite":
        connect_args["check_same_thread"] = False
    return sqlalchemy.create_engine(
        database_url, poolclass=sqlalchemy.NullPool, hide_parameters=True, connect_args=connect_args
    )


def _convert_parameters(parameters: dict[str, Any], list_names: list[str], dialect_name: str) -> dict[str, Any]:
    """Convert each parameter, or each item of those in `list_names`, to a type that the driver accepts."""
    convert_value = to_sqlite_value if dialect_name == "sqlite" else _to_driver_value
    bound_values: dict[str, Any] = {}
    for name, value in parameters.items():
        if name in list_names:
            bound_values[name] = [convert_value(item) for item in value]
        else:
            bound_values[name] = convert_value(value)
    return bound_values


def _to_driver_value(value: Any) -> Any:
    return to_text(value) if isinstance(value, (dict, list)) else value


def _to_json_value(value: Any) -> Any:
    if isinstance(value, (float, Decimal)):
        number = Decimal(str(value))
        return number if number.is_finite() else None
    if isinstance(value, (bytes, memoryview)):
        return base64.b64encode(value).decode()
    if isinstance(value, (dt.date, dt.time, dt.timedelta, uuid.UUID)):
        return to_text(value)
    return value


def _convert_driver_error(error: Exception) -> RestError:
    """Return the error to raise for an exception from SQLAlchemy or the database driver."""
    driver_message = str(getattr(error, "orig", None) or error)
    message = f"the SQL query failed: {driver_message}".strip()
    if driver_message.startswith(_SQLITE_MISSING_TABLE_PREFIX):
        table_name = driver_message.removeprefix(_SQLITE_MISSING_TABLE_PREFIX)
        return MissingTableError(message, table_name)
    return RestError(message)
