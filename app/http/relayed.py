"""Waits for what another shard says of its user, while this instance's own logins go on."""

import asyncio
from typing import Any

from toprecs.consumers.service import Service
from toprecs.stream.errors import ToprecsError
from toprecs.stream.logins import Login
from toprecs.stream.shards import OtherShard


async def relayed(service: Service, login: Login, other: OtherShard, history: bool = False) -> Any:
    """The login's answer, or its user's `history`."""
    try:
        async with asyncio.timeout(service.relay_wait):
            return await asyncio.wrap_future(service.relay(login, other, history))
    except TimeoutError:
        raise ToprecsError(f"that user is in {other.shard}, which has not answered") from None
