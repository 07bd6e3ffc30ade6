"""The form that declares a grant."""

from tpudeck.api.spend import Spend
from tpudeck.model import accelerators
from tpudeck_tui.cockpit.dialogs.form import Field, Form

_ZONES = sorted({zone for generation in accelerators.GENERATIONS for zone in generation.zones})
_FIELDS = (
    Field("types", "Types", hint="v4, v5e, v6e-64"),
    Field("zones", "Zones", hint="us-central2-b, europe-west4-a", suggestions=_ZONES),
    Field("pricing", "Pricing", hint="spot or on-demand; empty for both"),
    Field("ends", "Last day", hint="year-month-day; empty if it has none"),
)


def grant_form(spend: Spend) -> Form[dict[str, str]]:
    def parse(fields: dict[str, str]) -> dict[str, str]:
        spend.describe_grant(fields)
        return fields

    async def preview(fields: dict[str, str]) -> str:
        return f"Nothing will be payable for {spend.describe_grant(fields)}."

    title = "What does your grant cover? Add each of its lines in turn."
    return Form(title, _FIELDS, parse, preview)
