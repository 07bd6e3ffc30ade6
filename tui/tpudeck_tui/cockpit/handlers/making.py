"""The forms for a new slice and a new run. Each shows its price before anything is asked for."""

import math
import shlex
from typing import Any

from msgspec.structs import replace

from tpudeck import Conflict, InvalidInput, RunSpec, SliceSpec, SliceView
from tpudeck.config import run_files
from tpudeck.errors import did_you_mean
from tpudeck.limits.regions import CrossRegion
from tpudeck.model import accelerators, gpus, hardware, wording
from tpudeck.model.progress import Say
from tpudeck.model.slices import Pricing, check_name
from tpudeck_tui.cockpit.dialogs.confirm import Confirm
from tpudeck_tui.cockpit.dialogs.form import Field, Form
from tpudeck_tui.cockpit.handlers.doer import Doer, anything
from tpudeck_tui.messages import promises, stakes

_TOLD = "Start", "Recovery", "Budget"
_PRICINGS: tuple[Pricing, ...] = ("spot", "on-demand", "reserved", "flex-start")
_TYPES = [
    *(f"{g.name}-{size}" for g in reversed(accelerators.GENERATIONS) for size in g.sizes[:8]),
    *gpus.ZONES,
    *gpus.MACHINES,
]
_ZONES = sorted(
    {zone for g in accelerators.GENERATIONS for zone in g.zones}.union(*gpus.ZONES.values())
)


def _run_fields(command_hint: str) -> list[Field]:
    return [
        Field("command", "Command", hint=command_hint),
        Field("sync", "Sync folder", hint="copied to each worker, such as ."),
        Field("pip", "Packages", hint="by default, those that the folder lists"),
        Field("setup", "Setup", hint="a command to run first"),
        Field("env", "Variables", hint="K=V K=V; credentials are kept secret"),
        Field("secrets", "Secrets", hint="names in Secret Manager"),
        Field("file", "Run file", hint="or a recipe, then key=value: maxtext steps=10"),
        Field("budget", "Budget", hint="in dollars; the slice is then deleted"),
        Field("run", "Run name", hint="by default, one is made up"),
        Field("resume", "Resume", hint="the name of a run to continue"),
    ]


def _plans(spec: RunSpec) -> list[str]:
    capped = [f"Deletes the slice, with its disks, once ${spec.budget or 0:,.2f} is spent."]
    lines = [f"Runs {spec.command[:300]}", *capped * (spec.budget not in (None, math.inf))]
    if spec.resume:
        lines.append(f"Continues the run {spec.resume}.")
    lines += ["Deletes the slice, with its disks, when the run ends."] * spec.teardown
    return lines + ["Deletes the slice once it has been idle."] * bool(spec.idle_timeout)


def _one_of(label: str, typed: str, choices: tuple[str, ...]) -> int:
    if (typed := typed.lower()) not in choices:
        raise InvalidInput(f"{label} is one of {', '.join(choices)}.{did_you_mean(typed, choices)}")
    return choices.index(typed)


class Making(Doer):
    def action_new(self) -> None:
        settings = self.fleet.settings
        projects = settings.require_projects()
        fields = [
            Field("name", "Name"),
            Field("type", "Type", hint="such as v6e-8, tpu7x-16 or a100:2", suggestions=_TYPES),
            Field(
                "zones", "Zones", self.fleet.zone or settings.zone or "", "tried in order", _ZONES
            ),
            *[Field("project", "Project", projects[0], suggestions=projects)] * (len(projects) > 1),
            Field("pricing", "Pricing", "spot", ", ".join(_PRICINGS), _PRICINGS),
            Field("queued", "Queue", "no", "yes waits in line for capacity", ("yes", "no")),
            *_run_fields("optional: started on every worker"),
        ]

        async def preview(wanted: tuple[SliceSpec, RunSpec | None]) -> str:
            return "\n".join(await self._prices(wanted[0]))

        form = Form("New slice", fields, self._parse_slice, preview)
        self.cockpit.open(form, lambda wanted: self._offer(*wanted))

    def action_launch(self) -> None:
        if not (views := self.chosen(anything)):
            return

        async def preview(_: RunSpec) -> str:
            return "\n".join(
                f"{v.name} costs {wording.price(v)}, until it is deleted." for v in views
            )

        def confirm(spec: RunSpec) -> None:
            async def launch(view: SliceView, say: Say) -> str:
                return await self._launch(view, spec, say)

            def details(view: SliceView) -> list[str]:
                billed = f"It costs {wording.price(view)} until it is deleted, even after the run."
                return [*_plans(spec), *stakes.losses(view, "replace"), billed]

            self.confirm(views, "Start a run on", details, launch)

        where = views[0].name if len(views) == 1 else f"{len(views)} slices"
        form = Form(
            f"New run on {where}", _run_fields("such as python3 train.py"), self._parse_run, preview
        )
        self.cockpit.open(form, confirm)

    def _parse_slice(self, typed: dict[str, str]) -> tuple[SliceSpec, RunSpec | None]:
        check_name(typed["name"])
        accelerator = hardware.parse(typed["type"])
        if not (zones := tuple(typed["zones"].replace(",", " ").split())):
            usual = ", ".join(accelerator.zones)
            raise InvalidInput(f"Give a zone: {accelerator.name} is usually in {usual}.")
        projects = self.fleet.settings.require_projects()
        spec = SliceSpec(
            typed["name"],
            accelerator.name,
            zones,
            _PRICINGS[_one_of("Pricing", typed["pricing"], _PRICINGS)],
            queued=bool(_one_of("Queue", typed["queued"] or "no", ("no", "yes"))),
            project=projects[_one_of("Project", typed.get("project", projects[0]), projects)],
        )
        wants_run = any(typed[field.name] for field in _run_fields(""))
        return spec, self._parse_run(typed) if wants_run else None

    def _parse_run(self, typed: dict[str, str]) -> RunSpec:
        try:
            env = dict(pair.split("=", 1) for pair in shlex.split(typed["env"]))
            file = shlex.split(typed["file"])
        except ValueError:
            raise InvalidInput("Write variables and overrides as K=V K='two words'.") from None
        given: dict[str, Any] = {
            k: typed[k] for k in ("command", "sync", "pip", "setup") if typed[k]
        }
        try:
            given |= {"budget": float(typed["budget"].lstrip("$"))} if typed["budget"] else {}
        except ValueError:
            raise InvalidInput("The budget is a number of dollars, such as 50 or 12.50.") from None
        base = run_files.load(file[0], file[1:]) if file else RunSpec("")
        if typed["run"] or typed["resume"]:
            given |= {"name": typed["run"] or None, "resume": typed["resume"] or None}
        secrets = (*base.secrets, *typed["secrets"].replace(",", " ").split())
        spec = replace(base, env=base.env | env, secrets=secrets, **given)
        self.fleet.check(spec)
        return spec

    async def _prices(self, spec: SliceSpec) -> list[str]:
        return stakes.price_lines(await self.fleet.spend.quote(spec))

    def _offer(self, spec: SliceSpec, run: RunSpec | None) -> None:
        async def create(say: Say) -> str:
            if run:
                await self.fleet.check_name(run)
            view = await self.fleet.up(spec, say)
            if run:
                return await self._launch(view, run, say)
            return (
                f"{spec.name} is {view.slice.state}, and costs {wording.price(view)} while ready."
            )

        async def price_then_ask(say: Say) -> str:
            say(f"Pricing {spec.name}.")
            details = [*await self._prices(spec), "It is billed until it is deleted."]
            details += _plans(run) if run else []
            about = f"{spec.accelerator}, {spec.pricing}, in {spec.project}"
            dialog = Confirm(f"{'Queue' if spec.queued else 'Create'} {spec.name}?", about, details)
            self.cockpit.open(dialog, lambda _: self.cockpit.perform(create, unsafe_to_quit=True))
            return ""

        self.cockpit.perform(price_then_ask)

    async def _launch(self, view: SliceView, spec: RunSpec, say: Say) -> str:
        live = view.run is not None and not view.run.ended
        try:
            view = await self.fleet.run(view, spec, replace=live, say=say)
        except CrossRegion as refusal:
            raise Conflict(
                f"{' '.join(refusal.mismatches)} To pay for that, use `tpudeck run --cross-region`."
            ) from None
        held = promises.of_launch(view, await self.fleet.deployed_keepers())
        terms = (" ".join(line.split()) for line in held if line.split()[0] in _TOLD)
        assert view.run
        where = f"{'started on' if view.billing else 'stored for'} {view.name}"
        return " ".join([f"The run is {where}. Its name is {view.run.name}.", *terms])
