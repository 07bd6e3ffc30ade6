"""The default network's subnetworks, routers and firewall rules."""

from tpudeck_emulator.api.compute.calls import GLOBAL, REGION, place_of, read
from tpudeck_emulator.api.compute.listing import LISTING, page
from tpudeck_emulator.api.routing import Request
from tpudeck_emulator.cloud.compute.errors import not_found
from tpudeck_emulator.cloud.node_rules import subnet_range
from tpudeck_emulator.cloud.status import Json

_ANYWHERE = "0.0.0.0/0"
_ICMP: Json = {"IPProtocol": "icmp"}
_ALL_PORTS = [{"IPProtocol": protocol, "ports": ["0-65535"]} for protocol in ("tcp", "udp")]
_RULES = {
    "default-allow-icmp": (_ANYWHERE, [_ICMP]),
    "default-allow-internal": ("10.128.0.0/9", [*_ALL_PORTS, _ICMP]),
    "default-allow-rdp": (_ANYWHERE, [{"IPProtocol": "tcp", "ports": ["3389"]}]),
    "default-allow-ssh": (_ANYWHERE, [{"IPProtocol": "tcp", "ports": ["22"]}]),
}
_IAP_RANGE = "35.235.240.0/20"


def _member(request: Request, kind: str, scope: str, name: str) -> Json:
    site = request.project.compute.site
    return {
        "kind": f"compute#{kind}",
        "name": name,
        "network": site.link("global/networks/default"),
        "selfLink": site.link(f"{scope}/{kind}s/{name}"),
    } | site.placed_in(scope)


def _subnetwork(request: Request) -> Json:
    project, region, name = request.project, place_of(request), request.path["id"]
    if name != "default":
        raise not_found(f"projects/{project.identity.id}/regions/{region}/subnetworks/{name}")
    return _member(request, "subnetwork", f"regions/{region}", name) | {
        "ipCidrRange": subnet_range(region),
        "privateIpGoogleAccess": region in project.setup.private_access_regions,
        "purpose": "PRIVATE",
        "stackType": "IPV4_ONLY",
    }


def _routers(request: Request) -> Json:
    region = place_of(request)
    nat = {
        "name": "nat",
        "type": "PUBLIC",
        "natIpAllocateOption": "AUTO_ONLY",
        "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES",
    }
    router = _member(request, "router", f"regions/{region}", "nat-router") | {"nats": [nat]}
    routers = [router] if region in request.project.setup.nat_regions else []
    return {"kind": "compute#routerList"} | page(request, routers)


def _firewalls(request: Request) -> Json:
    rules = dict(_RULES)
    if request.project.faults.in_force("firewalled", None):
        rules["allow-ssh-from-iap"] = (_IAP_RANGE, rules.pop("default-allow-ssh")[1])
    listed = [
        _member(request, "firewall", "global", name)
        | {"direction": "INGRESS", "priority": 65534, "disabled": False}
        | {"sourceRanges": [source], "allowed": allowed}
        for name, (source, allowed) in rules.items()
    ]
    return {"kind": "compute#firewallList"} | page(request, listed)


ROUTES = (
    read("subnetworks.get", REGION + "/subnetworks/{id}", _subnetwork),
    read("routers.list", REGION + "/routers", _routers, LISTING),
    read("firewalls.list", GLOBAL + "/firewalls", _firewalls, LISTING),
)
