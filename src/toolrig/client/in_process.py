"""An App called in this process, with no wire. Input, result and error still cross as JSON."""

import asyncio
from typing import Any

from toolrig.client.errors import ConnectionLost
from toolrig.client.replies import Reply, Response, Tool
from toolrig.client.transport import Invocation, Sender, Transport
from toolrig.common.json import dump_json, load_json
from toolrig.common.loops import Held
from toolrig.contract.errors import ApprovalRequired, error_from_json
from toolrig.runtime.actions import entry
from toolrig.runtime.definition import AppDefinition
from toolrig.runtime.hosting import start
from toolrig.runtime.messages import Request
from toolrig.runtime.pipeline import RunningApp


class InProcess(Transport):
    """Given an App, it starts a build on first use and stops it on close."""

    def __init__(self, served: AppDefinition[Any] | RunningApp[Any]) -> None:
        self._served = served
        self._held: Held[RunningApp[Any]] | None = None

    async def attempt(self, invocation: Invocation) -> Reply:
        running = await self._running()
        action = running.app.actions.get(invocation.name)
        invocation.settle_key(takes_key=action is not None and action.journaled)
        request = Request(
            invocation.name,
            load_json(dump_json(invocation.arguments)),
            credential=invocation.sender.credential,
            key=invocation.sent_key,
            approval=invocation.approval,
            declined=invocation.declined,
        )
        if on_progress := invocation.on_progress:
            loop = asyncio.get_running_loop()
            request.progress = lambda report: loop.call_soon_threadsafe(on_progress, report)
        outcome = await running.call(request)
        if invocation.on_progress:
            await asyncio.sleep(0)  # The last report comes before the result.
        if invocation.lose_reply and not isinstance(outcome.error, ApprovalRequired):
            outcome.lost()
            raise ConnectionLost("The reply was lost on its way.")
        outcome.sent()
        reply, value = (
            Reply(Response(outcome.json), replayed=outcome.replayed),
            load_json(outcome.json),
        )
        if outcome.error is None:
            reply.value = reply.structured = value
        else:
            reply.error = error_from_json(value, invocation.declared_errors)
        return reply

    async def tools(self, sender: Sender) -> list[Tool]:
        running = await self._running()
        actions = running.listing(await running.authenticate(sender.credential))
        return [Tool(load_json(dump_json(entry(action)))) for action in actions]

    async def aclose(self) -> None:
        await super().aclose()
        if self._held:
            await self._held.aclose()

    async def _running(self) -> RunningApp[Any]:
        if isinstance(self._served, RunningApp):
            return self._served
        self._held = self._held or Held(start(self._served))
        return await self._held.value()
