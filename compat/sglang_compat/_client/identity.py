"""What a client asks a server once: its release, and what it adds to that release."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import RequestRefusedError, ServerError, ServerStoppedError, refusal
from .._base.redaction import without_keys
from .._releases import RequestFieldRecord
from .._releases.routes import Route
from . import waiting
from .connection import Connection
from .requests import Build
from .updates.with_layer import LAYER_ROUTE

_RETRY_SECONDS = 0.2
_TRIES_OF_INFO = 8


async def build_at(connection: Connection) -> Build:
    options = without_keys(await info_at(connection))
    options.pop("internal_states", None)  # the same options again, for each scheduler
    ours = await optional_info(connection, LAYER_ROUTE)
    schema = await optional_info(connection, "/openapi.json")
    return Build("layer" in ours, "repairs" in ours, routes_in_schema(schema), options)


async def optional_info(connection: Connection, route: str) -> dict[str, Any]:
    """The reply of a route that only some servers have. It is empty on the others."""
    try:
        info = await connection.get(route)
    except RequestRefusedError:  # a gateway has its own answers for a route that it hides
        return {}
    except ServerStoppedError:  # or it drops the call, though the server is up
        await info_at(connection)
        return {}
    return info if isinstance(info, dict) else {}


async def version_at(connection: Connection) -> str:
    version = (await info_at(connection)).get("version")
    if not isinstance(version, str):
        text = f"{connection.url} reports no SGLang version. Use a server's URL, not a router's."
        raise ServerError(text, route="/server_info", status=200)
    if version.startswith("0.0.0"):
        message = (
            f"{connection.url} reports the version {version}, as a build without git tags does. "
            "Build SGLang with its tags, or set SETUPTOOLS_SCM_PRETEND_VERSION for the build."
        )
        raise refusal("unsupported", "release", message)
    return version


async def info_at(connection: Connection, name: str = "server_info") -> dict[str, Any]:
    """The release may not be known yet, so both names of the route are tried."""
    for route in (f"/{name}", f"/get_{name}"):
        try:
            info = await _get_with_retries(connection, route)
        except ServerError as error:
            if error.status != 404:
                raise
            reply = error.message
            continue
        if isinstance(info, dict):
            return info
        text = f"{connection.url}{route} did not return SGLang's usual reply. Check the URL."
        raise ServerError(text, route=route, status=200)
    text = (
        f"{connection.url} has no route /{name}. Give the address of an SGLang server, "
        "without a path such as /v1."
    )
    raise ServerError(text, route=route, status=404, message=reply)


async def _get_with_retries(connection: Connection, route: str) -> object:
    """A stock server before 0.5.16 answers 500 if several clients ask for its state at once."""
    for _ in range(_TRIES_OF_INFO - 1):
        try:
            return await connection.get(route)
        except RequestRefusedError as error:
            if error.status != 500:
                raise
        await waiting.sleep(random.uniform(0, _RETRY_SECONDS))
    return await connection.get(route)


def routes_in_schema(schema: Mapping[str, Any]) -> dict[str, Route]:
    """The routes that a running server reports in its OpenAPI schema."""
    models = schema.get("components", {}).get("schemas", {})
    found = {}
    for path, operations in schema.get("paths", {}).items():
        fields: dict[str, RequestFieldRecord] = {}
        for operation in operations.values():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            fields.update({name: {} for name in _properties(body.get("schema", {}), models)})
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    fields[parameter["name"]] = {"in": "query"}
        methods = tuple(method.upper() for method in operations)
        # A handler that reads the body itself declares no fields.
        found[path] = Route(path, methods, key="api", fields=fields, takes_any_field=not fields)
    return found


def _properties(model: dict[str, Any], models: dict[str, Any]) -> Iterator[str]:
    if "$ref" in model:
        yield from _properties(models.get(model["$ref"].rpartition("/")[2], {}), models)
    for choice in (*model.get("anyOf", ()), *model.get("allOf", ())):
        yield from _properties(choice, models)
    yield from model.get("properties", ())
