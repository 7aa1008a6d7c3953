"""The CRM's client. It says that a write did not happen only when that is certain."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import httpx2
from pydantic import TypeAdapter

from atlas.contracts import AccountOnHold
from toolrig import DidNotHappen, NotFound, PreconditionFailed

Record = TypeVar("Record")

# The CRM gives these before it does any work. After a 500 or a time-out, nobody knows.
TURNED_AWAY = (429, 503)

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Crm:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http

    async def find(self, kind: type[Record], path: str, **filters: str) -> list[Record]:
        response = await self._http.get(path, params=filters)
        return _read(list[kind], response)  # type: ignore[valid-type]

    async def put(self, kind: type[Record], path: str, **fields: object) -> Record:
        return await self._write(kind, self._http.build_request("PUT", path, json=fields))

    async def create(self, kind: type[Record], path: str, key: str, **fields: object) -> Record:
        # Unless it is told not to, the CRM emails the customer about each new record.
        body, headers = {**fields, "notify": False}, {"Idempotency-Key": key}
        request = self._http.build_request("POST", path, json=body, headers=headers)
        return await self._write(kind, request)

    async def created(self, kind: type[Record], path: str, key: str) -> Record:
        """What `create` made under this key. A look-up that fails proves nothing, and raises."""
        for record in await self.find(kind, path, idempotency_key=key):
            return record
        raise DidNotHappen

    async def _write(self, kind: type[Record], request: httpx2.Request) -> Record:
        try:
            response = await self._http.send(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise DidNotHappen from error
        if response.status_code in TURNED_AWAY:
            raise DidNotHappen
        return _read(kind, response)


def _read(kind: type[Record], response: httpx2.Response) -> Record:
    """Of the CRM's text, only its reason for a 400 is passed on: a model needs it to do better."""
    if response.is_client_error:
        match response.json():
            case {"error": "no_such_product"}:
                raise NotFound("No product has that SKU.")
            case {"error": "account_on_hold"}:
                raise AccountOnHold
            case {"message": str(reason)} if response.status_code == 400:
                raise PreconditionFailed(f"The CRM refused: {reason}")
    record: Record = _adapter(kind).validate_json(response.raise_for_status().content)
    return record
