"""Look at a run's job over plain SSH, and restart the agent, on a host whose agent is silent."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, get_args

from tpudeck.errors import HostError
from tpudeck.model.slices import Slice
from tpudeck_agent.protocol.layout import ROOT, Layout
from tpudeck_agent.system.units import AGENT

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

# A signal has stopped a "frozen" job. It is "gone" too on a host that lets us in and runs nothing.
JobState = Literal["writing", "quiet", "frozen", "gone"]

_PATIENCE = 45.0  # well over the time in which SSH notices that its connection is dead
_LOOK = """\
group=$(grep -v '"ended"' {outcome} | sed -n 's/.*"pid": *\\([0-9][0-9]*\\).*/\\1/p')
states=$(ps -e -o pgid=,stat= | awk -v group="$group" '$1 == group && $2 !~ /Z/ {{print $2}}')
if [ -z "$states" ]; then echo gone
elif [ -n "$(find {journal} -type f -newermt '{seconds:.0f} seconds ago')" ]; then echo writing
elif echo "$states" | grep -q T; then echo frozen
else echo quiet; fi
"""
_RESTART = f"sudo -n systemctl kill --signal=SIGKILL {AGENT}; sudo -n systemctl restart {AGENT}"


async def jobs(pool: "SshPool", slice: Slice, run_id: str, seconds: float) -> list[JobState]:
    """Return the job's state on each host that lets us in. "writing" means within `seconds`."""
    layout = Layout(ROOT)
    script = _LOOK.format(outcome=layout.outcome, journal=layout.journal(run_id), seconds=seconds)

    async def look(worker: int) -> JobState | None:
        try:
            await pool.connection(slice, worker)  # outside the timeout, which means "gone"
            async with asyncio.timeout(_PATIENCE):
                done = await pool.run(slice, worker, "bash", script.encode())
        except HostError:
            return None
        except TimeoutError:
            return "gone"
        said = done.stdout.decode(errors="replace") if isinstance(done.stdout, bytes) else ""
        return next((state for state in get_args(JobState) if said.split()[-1:] == [state]), None)

    states = await asyncio.gather(*map(look, range(len(slice.endpoints))))
    return [state for state in states if state]


async def restart_agents(pool: "SshPool", slice: Slice) -> None:
    """Restart every agent. The trainer has a unit of its own, and is not disturbed."""

    async def restart(worker: int) -> None:
        with suppress(HostError, TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                await pool.run(slice, worker, _RESTART)

    await asyncio.gather(*map(restart, range(len(slice.endpoints))))
