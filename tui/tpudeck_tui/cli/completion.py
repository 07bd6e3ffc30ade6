"""Shell completion of verbs, flags, slice names, recipes and paths."""

import contextlib
import glob

import click
from click.shell_completion import CompletionItem, get_completion_class

from tpudeck import Settings, TpudeckError


class SliceName(click.ParamType[str]):
    """Completes from the slices last listed, since a key press cannot wait for the cloud."""

    name = "name"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        import sqlite3

        with contextlib.suppress(TpudeckError, sqlite3.Error):
            settings = Settings.load(getattr(ctx.obj, "project", None))
            url = f"{(settings.home / 'state.db').as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(url, uri=True, timeout=0.2)) as db:
                sql = "SELECT DISTINCT name FROM slices WHERE project = ? ORDER BY name"
                names = [name for (name,) in db.execute(sql, (settings.project,))]
            return [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return []


class LocalPath(click.ParamType[str]):
    """Once a command has completion, the shell offers paths only where it is told to."""

    name = "path"

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type=self._kind)]


class RunFile(click.ParamType[str]):
    name = "file"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from tpudeck.config import run_files

        names = [each.name for each in run_files.recipes() if each.name.startswith(incomplete)]
        if param.name == "recipe":
            return [CompletionItem(name) for name in names]
        if not names:
            return [CompletionItem(incomplete, type="file")]
        beside = sorted(glob.glob(f"{glob.escape(incomplete)}*.toml"))
        return [CompletionItem(name) for name in (*beside, *names)]


_BY_PARAMETER: dict[str, click.ParamType[str]] = {
    **dict.fromkeys(("name", "names", "slice_name"), SliceName()),
    **dict.fromkeys(("sync", "output", "collect_to"), LocalPath("dir")),
    **dict.fromkeys(("env_files", "local"), LocalPath("file")),
    **dict.fromkeys(("file", "recipe"), RunFile()),
}
_NAMING_OTHER_THINGS = "secret", "workload"


def completing(command: click.Command, of_slices: bool = True) -> click.Command:
    of_slices = of_slices and command.name not in _NAMING_OTHER_THINGS
    for parameter in command.params:
        is_own_name = parameter.name in ("name", "names") and not (
            of_slices and isinstance(parameter, click.Argument)
        )
        if parameter.type is click.STRING and not is_own_name:
            parameter.type = _BY_PARAMETER.get(str(parameter.name), click.STRING)
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        completing(inner, of_slices)
    return command


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes verbs and slice names: eval "$(tpudeck completion bash)"."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "tpudeck", "_TPUDECK_COMPLETE").source())


COMMANDS = (completion,)
