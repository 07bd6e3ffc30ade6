"""`agent.pyz VERB ROOT`. Each verb imports only what it needs, to start fast and stay small."""

import os
import sys


def main() -> None:
    if sys.version_info[:2] < (3, 10):  # noqa: UP036 (this file must explain itself to an older one)
        sys.exit(
            f"tpudeck's agent needs Python 3.10 or newer, not {sys.version.split()[0]}."
            " Create the slice with an Ubuntu 22.04 runtime or a later one."
        )
    from tpudeck_agent.protocol.layout import Layout

    verb, root = sys.argv[1:]
    layout = Layout(os.path.abspath(root))
    # Sockets are named relative to the root, because their paths are limited to 108 bytes.
    archive = os.path.realpath(sys.argv[0])
    os.chdir(layout.root)
    if verb == "install":
        from tpudeck_agent.tasks.install import install

        install(layout, archive)
    elif verb == "serve":
        from tpudeck_agent.daemon.process import serve

        serve(layout, archive)
    elif verb == "run":
        from tpudeck_agent.runner.process import run

        run(layout)
    elif verb == "relay":
        from tpudeck_agent.daemon.relay import relay

        relay()
    elif verb == "notify":
        from tpudeck_agent.tasks import notify

        notify.main()
    elif verb == "join":
        from tpudeck_agent.tasks.join import join

        join(layout, archive)
    elif verb == "courier":
        from tpudeck_agent.tasks import upload

        upload.main(layout)
    elif verb == "warden":
        from tpudeck_agent.limits import enforce

        enforce.main(layout)
    elif verb == "may-release":
        from tpudeck_agent.limits import delete_slice

        delete_slice.main()
    elif verb == "withdraw":
        from tpudeck_agent.tasks import delete_request

        delete_request.main()
    elif verb == "newest":
        from tpudeck_agent.tasks import newest_checkpoint

        newest_checkpoint.main()
    elif verb == "follow":
        from tpudeck_agent.attach import follow

        follow.main(layout)
    else:
        sys.exit(f"Unknown verb {verb!r}. The agent is started by tpudeck, and not by hand.")


if __name__ == "__main__":
    main()
