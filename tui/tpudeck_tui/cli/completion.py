"""Shell completion of verbs, flags, slice names, recipes and paths."""

import contextlib
import glob
from collections.abc import Callable
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from tpudeck import Settings, TpudeckError
from tpudeck_tui.cli.options import verbs


def _slice_names(context: click.Context, typed: str) -> list[CompletionItem]:
    """Offer the slices last listed, since a key press cannot wait for the cloud."""
    import sqlite3

    with contextlib.suppress(TpudeckError, sqlite3.Error):
        settings = Settings.load(getattr(context.obj, "project", None))
        url = f"{(settings.home / 'state.db').as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(url, uri=True, timeout=0.2)) as db:
            sql = "SELECT DISTINCT name FROM slices WHERE project = ? ORDER BY name"
            names = [name for (name,) in db.execute(sql, (settings.project,))]
        return [CompletionItem(name) for name in names if name.startswith(typed)]
    return []


def _paths(kind: str, _: click.Context, typed: str) -> list[CompletionItem]:
    """Tell the shell to offer paths, which it stops doing once a command has completion."""
    return [CompletionItem(typed, type=kind)]


def _recipes(_: click.Context, typed: str) -> list[CompletionItem]:
    from tpudeck.config import run_files

    return [CompletionItem(r.name) for r in run_files.recipes() if r.name.startswith(typed)]


def _run_files(context: click.Context, typed: str) -> list[CompletionItem]:
    if not (recipes := _recipes(context, typed)):
        return _paths("file", context, typed)
    return [*map(CompletionItem, sorted(glob.glob(f"{glob.escape(typed)}*.toml"))), *recipes]


class _Completed(click.ParamType[str]):
    name = "text"

    def __init__(self, offer: Callable[[click.Context, str], list[CompletionItem]]) -> None:
        self._offer = offer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._offer(ctx, incomplete)


_BY_PARAMETER = {
    **dict.fromkeys(("name", "names", "slice_name"), _Completed(_slice_names)),
    **dict.fromkeys(("sync", "output", "collect_to"), _Completed(partial(_paths, "dir"))),
    **dict.fromkeys(("env_files", "local"), _Completed(partial(_paths, "file"))),
    "file": _Completed(_run_files),
    "recipe": _Completed(_recipes),
}
_NAMING_OTHER_THINGS = "secret", "workload"


def completing(command: click.Command, of_slices: bool = True) -> click.Command:
    """Give the command's parameters completion, according to their names."""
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


@verbs.command(cls=click.Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes verbs and slice names: eval "$(tpudeck completion bash)"."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "tpudeck", "_TPUDECK_COMPLETE").source())
