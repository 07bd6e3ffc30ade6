"""Why a worker could not be reached, and the command that would fix it."""

import shlex

from tpudeck.cloud.additions import network_config
from tpudeck.model.slices import Slice

DIRECT = ("external", "internal")  # the routes that are dialled; the others are tunnels
IAP_RANGE = "35.235.240.0/20"
_PROHIBITED = 1  # SSH's code for a channel that the server's settings forbid


class Unreached(Exception):
    """A route failed. Waiting does not help if that is `lasting`."""

    def __init__(self, why: str, fix: str = "", *, lasting: bool = False) -> None:
        super().__init__(f"{why} Run: {fix}" if fix else why)
        self.why, self.fix, self.lasting = why, fix, lasting


class Closed(Unreached):
    """The machine is there and its sshd is not, so no other route would help."""


def cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "nothing answered"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    if getattr(error, "code", None) == _PROHIBITED:
        return "forwarding is forbidden: its sshd needs AllowTcpForwarding yes"
    return f"the connection failed ({error})"


def combined(slice: Slice, worker: int, port: int, failures: dict[str, Unreached]) -> Unreached:
    """Join the failures of all the routes that were tried into one."""
    ordered = sorted(failures, key=lambda route: (*DIRECT, route).index(route))
    words = [failures[route].why for route in ordered]
    fix = next((error.fix for error in failures.values() if error.fix), "")
    if isinstance(failures.get("external"), Closed):
        return Closed(f"{words[0]} Its sshd is not up: it may be booting.")
    if "external" in failures and slice.endpoints[worker].external and not fix:
        words.append("If it is up, a firewall is in the way: set ssh_bastion, or open it.")
        fix = slice_firewall_fix(slice, port, "allow-ssh", "YOUR_IP/32")
    elif failures.keys() <= {"internal"}:
        words.append("From outside its network, install gcloud for IAP, or set ssh_bastion.")
    if not slice.endpoints[worker].external and failures.keys() <= {"iap"}:
        words.append('From inside its network, set ssh_route = "internal".')
    lasting = all(error.lasting for error in failures.values())
    return Unreached(" ".join(words), fix, lasting=lasting)


def firewall_fix(project: str, network: str, port: int, rule: str, sources: str) -> str:
    return (
        f"gcloud compute firewall-rules create {rule} --project={project}"
        f" --network={shlex.quote(network)} --allow=tcp:{port} --source-ranges={sources}"
    )


def slice_firewall_fix(slice: Slice, port: int, rule: str, sources: str) -> str:
    network = network_config(slice.blueprint).get("network") or "default"
    return firewall_fix(slice.ref.project, network, port, rule, sources)
