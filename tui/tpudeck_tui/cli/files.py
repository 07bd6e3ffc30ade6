"""Commands that copy files: upload, download and collect."""

from pathlib import Path

import click

from tpudeck import Fleet
from tpudeck.api.files import bucket_url
from tpudeck.model import wording
from tpudeck_tui.cli.options import say, verbs

_worker_option = click.option(
    "--worker", "-w", type=int, default=0, metavar="N", help="[default: 0]"
)


@verbs.command()
@click.argument("name")
@click.argument("local")
@click.argument("remote")
@click.option(
    "--worker", "-w", "workers", type=int, multiple=True, metavar="N", help="By default, all."
)
async def upload(
    fleet: Fleet, name: str, local: str, remote: str, workers: tuple[int, ...]
) -> None:
    """Copy a file or a folder to every worker. REMOTE starts from ~/workdir.

    Either path may be gs://BUCKET/PATH instead.
    """
    await fleet.files.upload(name, local, remote, workers, say)
    say(f"Copied {local} to {bucket_url(remote) or name}.")


@verbs.command()
@click.argument("name")
@click.argument("remote")
@click.argument("local")
@_worker_option
async def download(fleet: Fleet, name: str, remote: str, local: str, worker: int) -> None:
    """Copy a file or a folder from a worker. REMOTE starts from ~/workdir.

    Either path may be gs://BUCKET/PATH instead.
    """
    _report(await fleet.files.download(name, remote, local, worker, say), local)


@verbs.command()
@click.argument("name")
@click.argument("files", nargs=-1, required=True)
@click.option("--output", "-o", default="outputs", metavar="DIR", help="[default: outputs]")
@_worker_option
async def collect(
    fleet: Fleet, name: str, files: tuple[str, ...], output: str, worker: int
) -> None:
    """Copy results from a worker into a folder. FILES may be folders, or patterns in quotes."""
    _report(await fleet.files.collect(name, files, output, worker, say), output)


def _report(written: list[Path], where: str) -> None:
    say(f"Copied {wording.count(len(written), 'file')} to {where}.")
