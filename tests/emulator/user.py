"""A person with Google's client, an SSH key and an emulator."""

import asyncio
import contextlib
import itertools
import json
import shlex
from pathlib import Path

import asyncssh
import psutil
import pytest
import requests
from google.cloud import tpu_v2
from google.oauth2.credentials import Credentials
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError

from tests.support.waiting import eventually, until

ZONE = "us-east5-b"
State = tpu_v2.Node.State
_serial = itertools.count()


class User:
    def __init__(self, emulator):
        self.emulator, self.env = emulator, emulator.env
        self.token = Path(self.env["CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"]).read_text()
        self.project = f"projects/{self.env['CLOUDSDK_CORE_PROJECT']}"
        self.endpoint = self.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"].rstrip("/")
        self.port = int(self.env["TPUDECK_SSH_PORT"])
        self.tpu = self.client(tpu_v2.TpuClient)
        self.key = asyncssh.generate_private_key("ssh-ed25519")

    def client(self, kind, token=None):
        credentials = Credentials(token or self.token)
        options = {"api_endpoint": self.endpoint}
        return kind(transport="rest", credentials=credentials, client_options=options)

    def http(self, method, path, **options):
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        return requests.request(method, f"{self.endpoint}/v2/{path}", timeout=30, **options)

    def location(self, zone=ZONE):
        return f"{self.project}/locations/{zone}"

    def key_line(self, user, key=None):
        return f"{user}:{(key or self.key).export_public_key().decode().strip()} {user}"

    def node_fields(self, accelerator="v6e-4"):
        return {
            "accelerator_type": accelerator,
            "runtime_version": "v2-alpha-tpuv6e",
            "network_config": {"enable_external_ips": True},
            "metadata": {"ssh-keys": f"{self.key_line('ada')}\n{self.key_line('bob')}"},
        }

    def begin_create(self, name=None, accelerator="v6e-4", zone=ZONE, **fields):
        node, name = self.node_fields(accelerator) | fields, name or f"slice-{next(_serial)}"
        return self.tpu.create_node(parent=self.location(zone), node_id=name, node=node)

    def enqueue(self, name, zone=ZONE, request_id="", **fields):
        """Queue a request for a spot node of the same name."""
        spec = {"parent": self.location(zone), "node_id": name, "node": self.node_fields()}
        request = {
            "parent": self.location(zone),
            "queued_resource_id": name,
            "request_id": request_id,
            "queued_resource": {"tpu": {"node_spec": [spec]}, "spot": {}} | fields,
        }
        return self.tpu.create_queued_resource(request)

    def discover(self, api, token=None, version="v1"):
        """Google's discovery-based client, for a service such as `storage` or `compute`."""
        options = {"api_endpoint": self.env[f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}"]}
        return build(
            api, version, credentials=Credentials(token or self.token), client_options=options
        )

    def create(self, *arguments, **fields):
        return finish(self.begin_create(*arguments, **fields))

    def state(self, node):
        return self.tpu.get_node(name=node.name).state

    def host_keys(self, node):
        request = {"name": node.name, "query_path": "hostkeys/"}
        entries = self.tpu.get_guest_attributes(request=request).guest_attributes
        return [f"{item.key} {item.value}" for entry in entries for item in entry.query_value.items]

    def openssh(self, node, folder, *flags, worker=0):
        """OpenSSH's command line for a worker, trusting only the published host key."""
        address = node.network_endpoints[worker].access_config.external_ip
        key, known = folder / "key", folder / "known"
        self.key.write_private_key(key)
        key.chmod(0o600)
        known.write_text(f"[{address}]:{self.port} {self.host_keys(node)[worker]}\n")
        options = ["BatchMode=yes", "IdentityAgent=none", "StrictHostKeyChecking=yes"]
        options += [f"UserKnownHostsFile={known}", f"IdentityFile={key}", f"Port={self.port}"]
        return ["ssh", "-F/dev/null", *(f"-o{each}" for each in options), *flags, f"ada@{address}"]

    @contextlib.asynccontextmanager
    async def ssh(self, node, worker=0, user="ada", key=None, address=None):
        """A shell on a worker, whose host key must be the one that the API published."""
        address = address or node.network_endpoints[worker].access_config.external_ip
        known_hosts = ([asyncssh.import_public_key(self.host_keys(node)[worker])], [], [])
        async with self.ssh_to(address, user, key, known_hosts) as shell:
            yield shell

    @contextlib.asynccontextmanager
    async def ssh_to(self, address, user="ada", key=None, known_hosts=None):
        async with asyncssh.connect(
            address,
            self.port,
            username=user,
            client_keys=[key or self.key],
            known_hosts=known_hosts,
            config=None,
            agent_path=None,
        ) as connection:
            yield Shell(connection)


class Shell:
    def __init__(self, connection):
        self.connection = connection
        self.run = connection.run

    async def output(self, command, **options):
        result = await self.run(command, **options)
        assert result.returncode == 0, f"`{command}` failed: {result.stderr}"
        return result.stdout.strip()

    async def status(self, command):
        return (await self.run(command)).returncode

    async def token(self):
        """The token of the host's service account."""
        url = "$GCE_METADATA_HOST/computeMetadata/v1/instance/service-accounts/default/token"
        reply = await self.output(f"curl -sf --noproxy '*' -H Metadata-Flavor:Google {url}")
        return json.loads(reply)["access_token"]

    async def home(self):
        return Path(await self.output("echo $HOME"))

    async def write_unit(self, name, text):
        await self.output(f"sudo tee /etc/systemd/system/{name}.service", input=text)

    async def service(self, name, script, *settings, unit="", start="start"):
        """Run a bash script as a service in ada's home, and wait until it has called `ready`."""
        home = await self.home()
        (home / f"{name}.sh").write_text(f"ready() {{ echo $$ >> {name}.pids; }}\n{script}\n")
        lines = ["[Unit]", unit, "[Service]", "User=ada", "WorkingDirectory=~"]
        lines += [f"ExecStart=/bin/bash {name}.sh", *settings]
        await self.write_unit(name, "\n".join([*lines, "[Install]", "WantedBy=multi-user.target"]))
        await self.output(f"sudo systemctl {start} {name}")
        return int((await lines_of(home / f"{name}.pids"))[0])

    async def show(self, name, key):
        return await self.output(f"systemctl show -p {key} --value {name}")

    async def reaches(self, name, state):
        async def is_there():
            return await self.show(name, "ActiveState") == state

        await eventually(is_there, f"{name} to be {state}")

    async def daemon(self):
        """Start a process that hides as well as it can, and return its pid."""
        script = "echo $$; exec sleep 600 >/dev/null 2>&1"
        return int(await self.output(f"(env -i setsid sh -c {shlex.quote(script)} </dev/null &)"))


def finish(operation):
    """An operation's result, sooner than the client's own polling would get it."""
    until(operation.done, "the operation to finish")
    return operation.result()


def refusal(call):
    """The error with which a call of a discovery-based client is refused."""
    with pytest.raises(HttpError) as caught:
        call.execute()
    return json.loads(caught.value.content)["error"]


def short_name(node):
    return node.name.rpartition("/")[2]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def lines_of(path, at_least=1):
    def read():
        lines = path.read_text().splitlines() if path.exists() else []
        return lines if len(lines) >= at_least else None

    return await eventually(read, f"{at_least} lines in {path.name}")


async def closed(shell):
    await asyncio.wait_for(shell.connection.wait_closed(), 60)
