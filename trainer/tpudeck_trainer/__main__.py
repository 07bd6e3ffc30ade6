"""`python -m tpudeck_trainer key=value ...`"""

import gc
import sys

from . import report, settings


def main(arguments: list[str]) -> int:
    if "--help" in arguments or "-h" in arguments:
        report.progress(settings.usage())
        return 0
    try:
        chosen = settings.parse(arguments)
    except settings.BadSetting as error:
        report.note(str(error))
        return 2
    report.exit_on_uncaught_exceptions()

    # JAX takes seconds to load, and a typo should not have to wait for it.
    gc.disable()  # collections would take a fifth of that time, and free next to nothing
    from . import cluster, train

    gc.freeze()
    gc.enable()
    cluster.join()
    return train.run(chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
