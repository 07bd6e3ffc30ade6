"""Whether a network lets SSH in, and lets hosts without external addresses out."""

import ipaddress
import re

from tpudeck.cloud.session import Json, Session
from tpudeck.config.settings import Settings
from tpudeck.hosts.sockets import iap_is_available
from tpudeck.hosts.ssh_errors import IAP_RANGE, firewall_fix
from tpudeck.model.checks import Check

OUTBOUND, SSH = "outbound access", "SSH"


def _leaf(link: str) -> str:
    return link.rpartition("/")[2]


async def outbound(session: Session, project: str, region: str, config: Json) -> Check:
    """Check that a node with this `networkConfig` has a way out, on a shared network too."""
    network, subnet = config.get("network") or "default", config.get("subnetwork") or ""
    if shared := re.search(r"projects/([^/]+)", subnet or network):
        project = shared[1]
    # Left unnamed, it is the network's automatic one, which has the network's name.
    subnet, where = _leaf(subnet or network), f"projects/{project}/regions/{region}"
    doing = f"read the network in {region}"
    if not (found := await session.get(doing, "compute", f"{where}/subnetworks/{subnet}")):
        return Check(OUTBOUND, None, f"{region} has no subnetwork called {subnet} to look at.")
    network = _leaf(found["network"])
    for router in await session.items(doing, "compute", f"{where}/routers", "items"):
        for nat in router.get("nats", ()) if _leaf(router["network"]) == network else ():
            chosen = [_leaf(each["name"]) for each in nat.get("subnetworks", ())]
            everywhere = nat.get("sourceSubnetworkIpRangesToNat", "").startswith("ALL_")
            if nat.get("type") != "PRIVATE" and (everywhere or subnet in chosen):
                return Check(OUTBOUND, True, f"The Cloud NAT {nat['name']} serves {subnet}.")
    lost = "install packages"
    lost += "" if found.get("privateIpGoogleAccess") else ", or reach buckets and secrets"
    flags = f"--project={project} --region={region}"
    return Check(
        OUTBOUND,
        False,
        f"The subnetwork {subnet} in {region} has no Cloud NAT. Unless it has another way out,"
        f" hosts without external addresses cannot {lost}.",
        f"gcloud compute routers create tpudeck-nat {flags} --network={network} && gcloud compute"
        f" routers nats create tpudeck-nat --router=tpudeck-nat {flags}"
        " --auto-allocate-nat-external-ips --nat-all-subnet-ip-ranges",
    )


async def firewall(session: Session, settings: Settings, project: str) -> Check:
    """Check the default network's rules for SSH, which are the best guide with no slice to try."""
    if settings.ssh_route in ("internal", "bastion") or (
        settings.ssh_route == "auto" and settings.ssh_bastion
    ):
        return Check(SSH, None, "Only a slice can show whether your route works. Name one.")
    path = f"projects/{project}/global/firewalls"
    rules = await session.items("read the firewall", "compute", path, "items")
    sources = [
        ipaddress.ip_network(source, strict=False)
        for rule in rules
        if _leaf(rule["network"]) == "default" and _admits(rule, {22, settings.ssh_port})
        for source in rule.get("sourceRanges", ())
        if ":" not in source
    ]
    iap = ipaddress.ip_network(IAP_RANGE)
    if settings.ssh_route != "iap" and any(source.prefixlen == 0 for source in sources):
        return Check(SSH, True, "The default network admits SSH from anywhere.")
    if settings.ssh_route != "external" and any(source.overlaps(iap) for source in sources):
        if iap_is_available() or settings.ssh_route == "iap":
            return Check(SSH, True, "The default network admits SSH through IAP.")
        fix = "Install gcloud: https://cloud.google.com/sdk/docs/install"
        return Check(SSH, False, "The default network admits SSH only through IAP.", fix)
    fix = firewall_fix(project, "default", settings.ssh_port, "allow-ssh-from-iap", IAP_RANGE)
    if some := ", ".join(map(str, sources)):
        return Check(SSH, None, f"The default network admits SSH only from {some}.", fix)
    # A policy of the organisation's may admit it, and slices may be on another network.
    return Check(SSH, None, "No rule of the default network admits SSH.", fix)


def _admits(rule: Json, ports: set[int]) -> bool:
    if rule.get("disabled") or rule.get("direction") == "EGRESS" or rule.get("targetTags"):
        return False
    spans = [
        [int(end) for end in span.split("-")]
        for allowed in rule.get("allowed", ())
        if allowed["IPProtocol"] in ("tcp", "6", "all")
        for span in allowed.get("ports", ["0-65535"])
    ]
    return any(span[0] <= port <= span[-1] for span in spans for port in ports)
