"""The routes that a running server reports in its OpenAPI schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._releases.catalogue.records import RequestFieldRecord
from .._releases.routes import Route


def routes_in_schema(schema: Any) -> dict[str, Route]:
    if not isinstance(schema, dict):
        return {}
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
