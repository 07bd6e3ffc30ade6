"""Files to and from workers: `Fleet.files`."""

import os
from collections.abc import Sequence
from pathlib import Path

from tpudeck.errors import InvalidInput
from tpudeck.hosts.desk import Hosts
from tpudeck.model.views import SliceView
from tpudeck.services import Say, quiet


class Files:
    """A relative path on a host starts from `~/workdir`, where runs start."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    async def upload(
        self,
        target: str | SliceView,
        local: str | Path,
        remote: str,
        workers: Sequence[int] | None = None,
        say: Say = quiet,
    ) -> None:
        """To every worker, or those named."""
        pool, slice = await self._hosts.enter(target, say, workers or None)
        from tpudeck.hosts import transfers

        chosen = workers or range(slice.hosts)
        await transfers.upload(pool, slice, chosen, local, remote, say)

    async def download(
        self,
        target: str | SliceView,
        remote: str,
        local: str | Path,
        worker: int = 0,
        say: Say = quiet,
    ) -> list[Path]:
        """Into `local` if that is a folder, and else under that name."""
        pool, slice = await self._hosts.enter(target, say, [worker])
        from tpudeck.hosts import transfers

        path = Path(os.path.expanduser(local))
        inside = path.is_dir() or str(local).endswith("/")
        folder, name = (path, None) if inside else (path.parent, path.name)
        return await transfers.collect(pool, slice, worker, [remote], folder, say, name)

    async def collect(
        self,
        target: str | SliceView,
        paths: Sequence[str],
        folder: str | Path,
        worker: int = 0,
        say: Say = quiet,
    ) -> list[Path]:
        """Files, folders or patterns. It never writes outside the folder."""
        if os.path.isfile(os.path.expanduser(folder)):
            raise InvalidInput(f"{folder} is a file. Name a folder to collect into.")
        pool, slice = await self._hosts.enter(target, say, [worker])
        from tpudeck.hosts import transfers

        return await transfers.collect(pool, slice, worker, paths, folder, say)
