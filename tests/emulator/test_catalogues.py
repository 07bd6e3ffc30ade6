"""What a client finds in the demo project: slices, zones, types, prices and refusals."""

import pytest
from google.api_core import exceptions
from google.cloud import billing_v1, tpu_v2

from tests.emulator.user import State, User
from tests.support.cloud import running_emulator


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with running_emulator(tmp_path_factory.mktemp("demo"), "demo", bad_requests=True) as emulator:
        yield User(emulator)


@pytest.fixture(scope="module")
def skus(user):
    catalogue = user.client(billing_v1.CloudCatalogClient)
    services = catalogue.list_services()
    return [sku for service in services for sku in catalogue.list_skus(parent=service.name)]


def test_the_demo_fleet_is_varied_and_comes_in_pages(user):
    pages = list(user.tpu.list_nodes(request={"parent": user.location("-"), "page_size": 4}).pages)
    nodes = [node for page in pages for node in page.nodes]
    assert [len(page.nodes) for page in pages] == [4, 4, 3]
    assert len({node.name for node in nodes}) == 11
    assert len({node.accelerator_config.type_ for node in nodes}) == 6
    assert {State.READY, State.PREEMPTED, State.STOPPED} <= {node.state for node in nodes}


def test_the_demo_has_a_gpu_vm_a_tpu7x_slice_and_a_plain_vm(user):
    def listed(kind):
        scopes = user.http("GET", f"../compute/v1/{user.project}/aggregated/{kind}").json()["items"]
        return [each for scope in scopes.values() for each in scope.get(kind, [])]

    running = [each for each in listed("instances") if each["status"] == "RUNNING"]
    machines = sorted(each["machineType"].rpartition("/")[2] for each in running)
    assert machines == ["a2-highgpu-1g", "e2-small", "tpu7x-standard-4t", "tpu7x-standard-4t"]
    (group,) = listed("instanceGroupManagers")
    (topology,) = group["status"]["appliedAcceleratorTopologies"]
    assert topology == {"acceleratorTopology": "2x2x2", "state": "ACTIVE"}


def test_enums_are_names_unless_numbers_are_asked_for(user):
    path = f"{user.location('europe-west4-a')}/nodes/notebook"
    assert user.http("GET", path).json()["state"] == "STOPPED"
    numbered = user.http("GET", path, params={"$alt": "json;enum-encoding=int"}).json()
    assert numbered["state"] == State.STOPPED
    assert numbered["acceleratorConfig"]["type"] == tpu_v2.AcceleratorConfig.Type.V2


def test_each_zone_offers_its_own_types(user):
    zones = [
        place.location_id for place in user.tpu.list_locations({"name": user.project}).locations
    ]
    assert {"us-central2-b", "us-south1-ai1b"} <= set(zones)
    zone = user.location("us-central2-b")
    types = {each.type_ for each in user.tpu.list_accelerator_types(parent=zone)}
    assert {"v4-8", "v4-4096"} <= types
    assert all(name.startswith("v4-") for name in types)
    v4_256 = user.tpu.get_accelerator_type(name=f"{zone}/acceleratorTypes/v4-256")
    assert v4_256.accelerator_configs[0].topology == "4x4x8"
    versions = [each.version for each in user.tpu.list_runtime_versions(parent=zone)]
    assert "tpu-ubuntu2204-base" in versions


@pytest.mark.parametrize(
    ("description", "region", "usage", "dollars"),
    [
        ("TpuV6e running in Columbus", "us-east5", "OnDemand", 2.70),
        ("TpuV5e running in Americas", "us-west1", "OnDemand", 1.20),
        ("DWS Defined Duration V6e running in Columbus", "us-east5", "OnDemand", 1.35),
        (
            "TpuV6e attached to Spot Preemptible VMs running in Columbus",
            "us-east5",
            "Preemptible",
            1.40,
        ),
        ("Preemptible Tpu-v4 Pod Accelerator USA", "us-central2", "OnDemand", 4 * 0.966),
    ],
)
def test_the_catalogue_has_the_published_prices(skus, description, region, usage, dollars):
    (sku,) = [sku for sku in skus if sku.description == description]
    price = sku.pricing_info[0].pricing_expression.tiered_rates[0].unit_price
    assert price.units + price.nanos / 1e9 == pytest.approx(dollars)
    assert region in sku.service_regions
    assert sku.category.usage_type == usage


def test_the_api_needs_its_token(user):
    anonymous = user.http("GET", f"{user.location()}/nodes", headers={})
    assert (anonymous.status_code, anonymous.json()["error"]["status"]) == (401, "UNAUTHENTICATED")
    expired = {"Authorization": "Bearer expired"}
    assert user.http("GET", f"{user.location()}/nodes", headers=expired).status_code == 401


@pytest.mark.parametrize(
    "parent", ["projects/another/locations/-", "projects/emulated-project/locations/mars1-a"]
)
def test_other_projects_and_zones_are_forbidden(user, parent):
    with pytest.raises(exceptions.Forbidden):
        user.tpu.list_nodes(parent=parent)


@pytest.mark.parametrize(
    ("method", "options", "complaint"),
    [
        ("POST", {"json": {"schedulingConfig": {"cheap": True}}}, 'Unknown name "cheap"'),
        ("POST", {"json": {"labels": {"size": 8}}}, "Invalid value at 'node.labels[size]'"),
        ("POST", {"json": {"acceleratorConfig": {"type": 3}}}, "Invalid value"),
        ("POST", {"json": {"accelerator_type": "v6e-4"}}, '"runtime_version" field is required'),
        ("POST", {"data": "not JSON"}, "Invalid value"),
        ("GET", {"params": {"filter": "state=READY"}}, "Cannot bind query parameter"),
        ("GET", {"params": {"pageToken": "made up"}}, "page token"),
    ],
)
def test_a_malformed_request_is_refused_with_the_reason(user, method, options, complaint):
    error = user.http(method, f"{user.location()}/nodes", **options).json()["error"]
    assert (error["code"], error["status"]) == (400, "INVALID_ARGUMENT")
    assert complaint in error["message"]
