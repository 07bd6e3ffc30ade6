"""Route a stand-in's command line to the code that plays that command."""

import os

from tpudeck_emulator.host.commands import apt, logins, nvidia_smi, packages, sudo, systemctl
from tpudeck_emulator.host.commands.call import Answer, Call, Refusal
from tpudeck_emulator.host.machine import Machine


async def answer_stand_in(
    machine: Machine, number: int, argv: list[str], cwd: str, env: dict[bytes, bytes]
) -> Answer:
    if not (host := machine.awake.get(number)):
        return Answer(1, stderr=f"{argv[0]}: this emulated host is powered off.\n")
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    try:
        return await _answer(Call(host, argv, cwd, variables, variables.get("USER") == "root"))
    except Refusal as refusal:
        return Answer(refusal.status, stderr=f"{refusal}\n")


async def _answer(call: Call) -> Answer:
    match os.path.basename(call.argv[0]):
        case "sudo":
            # A stand-in under sudo is answered here, which spares a second interpreter.
            outcome = sudo.run(call)
            return await _answer(outcome) if isinstance(outcome, Call) else outcome
        case "systemctl":
            return await systemctl.run(call)
        case "pip" | "pip3":
            return packages.pip(call)
        case "nvidia-smi":
            return nvidia_smi.run(call)
        case "who":
            return logins.who(call)
        case "loginctl":
            return logins.loginctl(call)
        case _:
            return await apt.run(call)
