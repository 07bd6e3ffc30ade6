"""Commands about slices: list, status, up and down."""

import re
from typing import Any, get_args

import click

from tpudeck import Fleet, SliceSpec, SliceView
from tpudeck.model import gpus, wording
from tpudeck.model.slices import Pricing
from tpudeck.model.wording import NONE
from tpudeck.slices import power
from tpudeck_tui.cli import output
from tpudeck_tui.cli.options import (
    Duration,
    bucket_option,
    confirm,
    idle_yes_option,
    json_option,
    say,
    warn,
    with_fleet,
    yes_option,
)
from tpudeck_tui.messages import stakes


def _row(view: SliceView) -> list[object]:
    slice, run = view.slice, view.run
    progress = (
        [wording.run_state(run), wording.whole(run.step), wording.loss(run.loss)]
        if run
        else [NONE] * 3
    )
    about = [slice.ref.zone, slice.hardware, slice.hosts, slice.pricing, slice.state]
    return [
        view.name,
        *about,
        wording.health(view),
        *progress,
        wording.rate(view),
        view.owner or NONE,
        view.attention.text if view.attention else "",
    ]


def _gigabytes(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (size := re.fullmatch(r"([0-9]{1,6}) ?(?:gb?|(tb?))?", text.lower())):
        raise click.BadParameter("Write a whole number of gigabytes, such as 200 or 200GB.")
    return int(size[1]) * (1024 if size[2] else 1)


@click.command("list")
@json_option
@with_fleet
async def list_(fleet: Fleet, as_json: bool) -> None:
    """List the slices in every zone."""
    snapshot = await fleet.snapshot()
    warn(
        *snapshot.problems,
        *snapshot.notices,
        wording.unkept(snapshot),
        (snapshot.slices and fleet.spend.price_notice) or None,
    )
    if as_json:
        output.print_json([output.slice_json(view) for view in snapshot.slices])
    elif snapshot.slices:
        heading = "NAME ZONE TYPE HOSTS> PRICING STATE HEALTH RUN STEP> LOSS> $/H> OWNER ATTENTION"
        rows = [_row(view) for view in snapshot.slices]
        if len(fleet.settings.require_projects()) > 1:
            heading = heading.replace("NAME", "NAME PROJECT")
            for row, view in zip(rows, snapshot.slices, strict=True):
                row.insert(1, view.slice.ref.project)
        output.print_table(heading, rows)
    else:
        where = fleet.zone or fleet.settings.project
        say(f"No slices in {where}. Create one: tpudeck up NAME -a v6e-8 --zone us-east5-b")


@click.command()
@click.argument("name")
@json_option
@with_fleet
async def status(fleet: Fleet, name: str, as_json: bool) -> None:
    """Show one slice, its run and its workers."""
    view = await fleet.status(name)
    warn(fleet.price_problem)
    if view.stale_since is not None:
        cause = view.stale_reason or "Its zone did not answer."
        warn(f"{name} is shown as it was {wording.age(view.stale_since)} ago. {cause}")
    if as_json:
        return output.print_json({**output.slice_json(view), "workers": view.workers})
    click.echo("\n".join(wording.report(view)))
    return None


@click.command()
@click.argument("name")
@click.option("--accelerator", "-a", metavar="TYPE", help="Such as v6e-8, v4-32 or tpu7x-16.")
@click.option("--topology", metavar="AxBxC", help="Of the chips, as in -a tpu7x --topology 2x2x2.")
@click.option("--gpu", metavar="GPU[:N]", help=f"In place of -a: {', '.join(gpus.ZONES)}.")
@click.option("--machine-type", metavar="TYPE", help="For GPUs, such as g2-standard-16.")
@click.option("--provider", metavar="NAME", help="compute takes v5p and v6e from Compute Engine.")
@click.option("--spot", "--preemptible", is_flag=True, help="Cheap, and preemptible. The default.")
@click.option("--on-demand", is_flag=True, help="Not preemptible.")
@click.option("--reserved", is_flag=True, help="From the project's reservation.")
@click.option("--reservation", metavar="NAME", help="On Compute Engine, which reservation.")
@click.option("--flex-start", is_flag=True, help="Wait in line, then keep it for up to 7 days.")
@click.option("--max-run", type=Duration(), help="With --flex-start, how long.  [default: 7 days]")
@click.option("--slices", type=int, default=1, metavar="N", help="That many, for one run together.")
@click.option("--queued", is_flag=True, help="Wait in line for capacity, and return at once.")
@click.option(
    "--max-wait", type=Duration(), help="Leave the queue after this long.  [default: 24h]"
)
@bucket_option
@click.option("--runtime", metavar="VERSION", help="By default, the usual one for the type.")
@click.option("--image", metavar="PROJECT/FAMILY", help="On Compute Engine, in place of the usual.")
@click.option(
    "--disk-size",
    "disk_gb",
    metavar="GB",
    callback=_gigabytes,
    help="Of the boot disk, on Compute Engine.",
)
@click.option("--internal-ips", is_flag=True, help="Give the hosts no external addresses.")
@click.option("--network", metavar="NAME")
@click.option("--subnetwork", metavar="NAME")
@click.option("--service-account", metavar="EMAIL")
@click.option(
    "--data-disk", metavar="DISK", help="Attach it; read-only if there are several hosts."
)
@idle_yes_option
@with_fleet
async def up(fleet: Fleet, name: str, **given: Any) -> None:
    """Create a slice and wait until it is ready.

    --zone may list several zones with commas, to be tried in order until one has capacity.
    """
    gpu, machine_type = given.pop("gpu"), given.pop("machine_type")
    if bool(given["accelerator"]) == bool(gpu or machine_type):
        raise click.UsageError("Give a TPU type with -a, such as v6e-8, or else --gpu, such as l4.")
    if gpu or machine_type:
        given["accelerator"] = gpus.parse(gpu or machine_type, gpu and machine_type).name
    given["reserved"] |= bool(given["reservation"])
    chosen: list[Pricing] = [p for p in get_args(Pricing) if given.pop(p.replace("-", "_"))]
    if len(chosen) > 1:
        raise click.UsageError("Choose one of --spot, --on-demand, --reserved and --flex-start.")
    pricing: Pricing = chosen[0] if chosen else "spot"
    if given["max_wait"] is None:
        del given["max_wait"]
    elif not (given["queued"] or given["slices"] > 1 or pricing == "flex-start"):
        raise click.UsageError("--max-wait is for a slice in the queue. Add --queued.")
    zones = tuple(filter(None, map(str.strip, (fleet.zone or "").split(","))))
    spec = SliceSpec(name, zones=zones, pricing=pricing, **given)
    warn(*dict.fromkeys(text for quote in await fleet.spend.quote(spec) for text in quote.warnings))
    view = await fleet.up(spec, say)
    warn(fleet.price_problem)
    say(f"{name} is {view.slice.state}: {wording.identity(view)}.")
    if given["queued"] and len(zones) > 1:
        say("It waits in one zone at a time, and moves on only once it has been given a run.")
    subject = "It" if view.billing else "Once it is ready, it"
    say(f"{subject} costs {wording.price(view)} until `tpudeck down {name}`.")
    if ends := view.slice.ends:
        say(f"Google deletes it at {wording.ending(ends)}.")


@click.command()
@click.argument("name")
@yes_option
@with_fleet
async def down(fleet: Fleet, name: str, yes: bool) -> None:
    """Delete a slice, with its disks."""
    view = await fleet.status(name, prices=False)
    question = f"Delete {name} ({wording.identity(view)})?"
    await confirm(yes, view, question, stakes.losses(view, "delete"), word=name)
    await fleet.down(view, say)
    say(f"{name} is deleted.")


@click.command()
@click.argument("name")
@yes_option
@with_fleet
async def stop(fleet: Fleet, name: str, yes: bool) -> None:
    """Power off a GPU VM or a one-host, on-demand TPU node, keeping its disk."""
    view = await fleet.status(name, prices=False)
    power.check(view.slice, on=False)
    await confirm(yes, view, f"Stop {name}?", stakes.losses(view, "stop"), word=name)
    await fleet.stop(view, say)
    say(f"{name} is stopped. `tpudeck start {name}` brings it back.")


@click.command()
@click.argument("name")
@idle_yes_option
@with_fleet
async def start(fleet: Fleet, name: str) -> None:
    """Start a stopped slice, or a preempted GPU VM."""
    view = await fleet.status(name)
    await fleet.start(view, say)
    say(f"{name} is started, and costs {wording.price(view)}.")


COMMANDS = (list_, status, up, down, stop, start)
