"""Get this machine's SSH key accepted by a slice. Only actions do this, never a look."""

import asyncio
import time

from tpudeck.cloud.additions import fitted, has_key
from tpudeck.cloud.polling import poll
from tpudeck.cloud.session import status_of
from tpudeck.errors import CloudError, Conflict, HostError
from tpudeck.hosts import logins
from tpudeck.hosts.logins import Login
from tpudeck.inventory.inventory import Inventory
from tpudeck.model.progress import Say
from tpudeck.model.slices import Fitting, Slice
from tpudeck.services import Services

SSH_PATIENCE = 90.0  # a new slice is READY before sshd is, and a new key takes time to spread
_EDITS = 8
_YOUNG = 900.0  # seconds from its creation, most of which pass before it is READY


async def is_admitted(services: Services, slice: Slice) -> bool:
    """By what is known here, without asking the cloud."""
    if not services.settings.ssh_key.exists():
        return False
    login = logins.remembered(services.settings, slice.ref.project, slice.metadata)
    key = (await services.workers()).public_key()
    return login.imported == key if login.os_login else has_key(slice.metadata, login.user, key)


async def admit(services: Services, slice: Slice, say: Say) -> bool:
    """Returns whether the key was new to it."""
    if new := not await is_admitted(services, slice):
        await _admit(services, slice, say)
    await _doubt_if_refused(services, slice, say)
    return new


async def patience(services: Services, slice: Slice, worker: int, say: Say) -> float:
    """Admit the key, and return the seconds for which a failure to connect means nothing yet."""
    if await admit(services, slice, say):
        return SSH_PATIENCE
    young = time.time() - (slice.created or 0) < _YOUNG
    if young and await (await services.workers()).ssh.is_starting(slice, worker):
        say(f"Waiting for {slice.ref.name} to accept SSH.")
        return SSH_PATIENCE
    return 0


async def login(services: Services, project: str, slice: Slice | None, say: Say) -> Login:
    """Who is to own the agent on the slice, or on a new one. OS Login is given the key."""
    if slice and await is_admitted(services, slice):
        await _doubt_if_refused(services, slice, say)
        return logins.remembered(services.settings, project, slice.metadata)
    key = (await services.workers()).public_key()
    metadata = slice.metadata if slice else {}
    session = services.providers.session
    return (await logins.prepare(services.settings, session, project, metadata, key, say))[0]


async def refit(services: Services, slice: Slice, fitting: Fitting, news: str, say: Say) -> Slice:
    """Metadata has no lock, so an edit that met another, or was undone by one, is made again."""
    provider = services.providers.of_hosts(slice.ref)
    for edit in range(_EDITS):
        try:
            if operation := await provider.refit(slice, fitting):
                if news:
                    say(news)
                news = ""
                await poll(lambda: provider.finished(operation))
            elif _fits(slice, fitting):
                return slice
        except CloudError as error:
            if status_of(error) != 409:
                raise
            await asyncio.sleep(min(0.5 * 2**edit, 15))
        if _fits(slice := await _seen_again(services.inventory, slice), fitting):
            return slice
    raise Conflict(f"Something else keeps changing {slice.ref.name}. Try again in a minute.")


def _fits(slice: Slice, fitting: Fitting) -> bool:
    wanted = fitted(slice.blueprint, fitting)
    return all(wanted[part] == slice.blueprint.get(part, {}) for part in ("labels", "metadata"))


async def _admit(services: Services, slice: Slice, say: Say) -> bool:
    """Returns whether anything changed."""
    settings, project, workers = services.settings, slice.ref.project, await services.workers()
    before, key = logins.remembered(settings, project, slice.metadata), workers.public_key()
    slice = await _seen_again(services.inventory, slice)
    login, new = await logins.prepare(
        settings, services.providers.session, project, slice.metadata, key, say
    )
    if not login.os_login and not has_key(slice.metadata, login.user, key):
        news, new = f"Adding tpudeck's SSH key to {slice.ref.name}.", True
        await refit(services, slice, Fitting(login.user, key), news, say)
    if changed := new or login != before:
        workers.ssh.forget_refusals(slice)
    return changed


async def _doubt_if_refused(services: Services, slice: Slice, say: Say) -> None:
    """Someone may have removed the key, or switched OS Login. All workers share one inquiry."""
    pool = (await services.workers()).ssh
    inquiry: asyncio.Task[bool] | None = None

    async def inquire() -> bool:
        try:
            return await _admit(services, slice, say)
        except Conflict as error:
            raise HostError(str(error)) from error
        finally:
            pool.on_key_refused(slice, None)  # later refusals may be a look's

    async def remedy() -> bool:
        nonlocal inquiry
        inquiry = inquiry or asyncio.create_task(inquire())
        await asyncio.wait([inquiry])  # which a caller that gives up does not cancel
        return inquiry.result()

    pool.on_key_refused(slice, remedy)


async def _seen_again(inventory: Inventory, slice: Slice) -> Slice:
    seen = await inventory.get(slice.ref)
    if seen is None or seen.incarnation != slice.incarnation:
        raise Conflict(f"{slice.ref.name} has been deleted or replaced. Look again, then decide.")
    return seen
