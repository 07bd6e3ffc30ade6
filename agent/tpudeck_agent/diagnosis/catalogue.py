"""Every sign, in the order that decides between those that one error shows together."""

from __future__ import annotations

from . import machine_signs as machine
from . import program_signs as program
from . import symptom_signs as symptom
from .signs import Phrasebook

SIGNS = (
    program.ALREADY_FINISHED,
    symptom.HARMLESS,
    symptom.ROUTINE,
    machine.MAINTENANCE,
    machine.PREEMPTED,
    machine.TERMINATED,
    machine.SHARED_MEMORY,  # worded as a full disk
    machine.DISK_FULL,
    machine.HOST_MEMORY,
    machine.DEVICE_MEMORY,
    machine.DEVICE_HELD,
    machine.LOCK_FILE,
    program.DIVERGED,  # worded as a chip fault
    machine.CHIP_STOPPED,
    machine.CHIP_FAULT,
    machine.NO_CAPACITY,
    machine.OTHER_QUOTA,
    machine.TPU_QUOTA,
    program.SERVICE_TROUBLE,  # often wrapped in an error about credentials
    program.LOGIN,
    program.CREDENTIALS,
    program.EXPIRED,
    program.HOST_KEY,
    machine.HOST_NOT_READY,
    program.NETWORK_TROUBLE,
    program.NOT_FINITE,
    program.BROKEN_CHECKPOINT,
    program.WRONG_CHECKPOINT,
    machine.VERSIONS,
    program.NO_CHECKPOINT,
    program.CHECKPOINT_STALLED,
    symptom.STUCK_COLLECTIVE,
    symptom.OLD_ATTEMPT,
    symptom.NEVER_JOINED,
    symptom.PEER_GONE,
    symptom.WATCHDOG,
    program.CHECKPOINTING,
    program.BAD_COMMAND,
    program.CLIENT_TROUBLE,
    symptom.CONNECTION_LOST,
    machine.NO_TPU,
    machine.ON_CPU,
    machine.OUTDATED,
    machine.UNSATISFIABLE,
    machine.UNINSTALLABLE,
    program.BAD_PROGRAM,
    program.DATA_ENDED,
    program.BAD_INPUT,
    symptom.KILLED,
    symptom.SIGNALLED,
    symptom.CHILD_DIED,
    symptom.CRASHED,
    symptom.RUNTIME_ERROR,
    program.NAN_LOGGED,
    symptom.STACK_DUMP,
    symptom.FINISHED,
    symptom.SERVING,
    program.BAD_SETTING,
)
PHRASEBOOK = Phrasebook(SIGNS)
NOTICES = (machine.MAINTENANCE, machine.PREEMPTED, machine.TERMINATED)
