"""Reservations, of which only the kind matters: it decides the provisioning model."""

from tpudeck_emulator.cloud.compute.errors import invalid_field
from tpudeck_emulator.cloud.compute.resources import Collection, Resource, Site
from tpudeck_emulator.cloud.status import Json

KINDS = ("ordinary", "dense", "calendar")


class Reservation(Resource):
    kind = "reservation"

    def __init__(self, site: Site, zone: str, name: str, mode: str) -> None:
        super().__init__(site, f"zones/{zone}", name)
        self.mode = mode

    def _fields(self) -> Json:
        """v1 has no field for calendar mode."""
        dense = {"deploymentType": "DENSE"} if self.mode == "dense" else {}
        return {"status": "READY", "specificReservationRequired": True, **dense}


def check_model(reservations: Collection[Reservation], zone: str, request: Json) -> None:
    """A name that nobody has declared is taken for a reservation that allows either model."""
    names = request.get("reservationAffinity", {}).get("values", ())
    model = request.get("scheduling", {}).get("provisioningModel", "STANDARD")
    for each in reservations:
        needed = "STANDARD" if each.mode == "ordinary" else "RESERVATION_BOUND"
        if each.scope == f"zones/{zone}" and each.short_name in names and model != needed:
            reason = f"The reservation {each.short_name} needs {needed}."
            raise invalid_field("resource.scheduling.provisioningModel", model, reason)
