"""The changes of VMs, snapshots and repositories, as they happen."""

from ._decoding import decode
from ._feed import Feed
from ._link import Remote, Struct
from ._session import Handle
from .records import Event


class Subscription(Feed[Event]):
    """An endless async iterator of events. Across lost connections it misses none, and repeats none."""

    cursor: str
    """Where it stands. `Tenant.subscribe` goes on from there, in another program too."""

    def __init__(self, tenant: Handle, subscribed: Struct) -> None:
        super().__init__(subscribed["subscription"])
        self.cursor = subscribed["cursor"]
        self._tenant = tenant

    async def __anext__(self) -> Event:
        event = await super().__anext__()
        self.cursor = event.cursor
        return event

    def _read(self, results: Struct) -> list[Event]:
        return [decode(Event, event) for event in results["events"] if event["kind"] != "unknown"]

    async def _begin_again(self) -> Remote:
        subscribed = await self._tenant.call("subscribe", **{"from": {"after": self.cursor}})
        subscription: Remote = subscribed["subscription"]
        return subscription
