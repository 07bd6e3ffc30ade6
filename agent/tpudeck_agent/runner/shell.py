"""Run a user's command so that bash's status is true, and read what its punctuation shows."""

import re

_QUOTED = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|(])#[^\n]*|\$\{[^{}]*\}"""
_ARITHMETIC = r"\(\([^()]*\)\)"
_HEREDOC = r"""(?s)(?<!<)<<-?\s*['"]?(\w+)['"]?([^\n]*)\n.*?\n\s*\1(?=\n|$)"""
_SEPARATOR = r"(&&|\|\||\|&?|;;|[;\n(){}`]|(?<![<>])&(?!>))"
_PROGRAM = r"\s*(?:(?:\w+=\S*|if|then|else|elif|while|until|do|time|!)(?:\s+|$))*([\w./+-]*)"
_DETACHES = (
    r"\btmux\b.*\bnew(?:-session)?\b.* -\w*d|\bscreen\b.* -\w*d|\bsetsid +(?:-f|--fork)\b"
    r"|\b(?:docker|podman) +run(?: +-\S+(?: +[^- ]\S*)?)* +(?:-[it]*d[it]*|--detach)(?: |$)"
)
# What people put around a trainer. None of these is one, and as a rule none waits for one.
_HOUSEKEEPING = frozenset(
    ". cat cd chmod cp date df disown done du echo esac exit export fi for free grep head hostname"  # noqa: SIM905
    " jobs kill ls mkdir mv nvidia-smi pgrep printf ps pwd rm screen set sleep source tail tee test"
    " tmux touch tpu-info true uptime wc which".split()
)
# The uses of those programs that do wait.
_AWAITS = (
    r"\btail\b.* --pid\b|\btmux +wait"
    r"|\b(?:while|until)\b.*(?:\b(?:ps|pgrep|kill|jobs|tmux|screen)\b|/proc/)"
)
# Under pipefail, `yes | train && next` would fail when `yes` gets SIGPIPE, and skip `next`. So
# such a writer runs inside a function, which clears that status if its reader has really gone.
# Each `return` names its status, since in a trap a bare one gives that from before the trap.
_WRITERS = """\
tpudeck_writer() {{ ((BASH_SUBSHELL)) && trap 'exit 0' PIPE; command "$@" && return 0; \
local s=$?; ((s == 141)) && ! (trap '' PIPE; echo) 2>/dev/null && return 0; return $s; }}; \
for _n in {names}; do type -P "$_n" >/dev/null && \
eval "function $_n {{ tpudeck_writer $_n \\"\\$@\\"; }}"; done; unset _n
"""
# If a SIGTERM ended it, the trainer would die of a broken pipe in the middle of its last save.
_TEE = """tee() ( trap '' TERM; exec tee "$@" )\n"""


def arguments(command: str) -> list[str]:
    """Return what to execute: bash with pipefail, where a writer's SIGPIPE is no failure."""
    return ["bash", "-o", "pipefail", "-c", prelude(command) + command]


def prelude(command: str) -> str:
    """Return the lines that go before the command. One with no pipe needs none."""
    parts = _parts(command, substitutions=True)
    last_pipe = max((at for at, (_, _, end) in enumerate(parts) if end in ("|", "|&")), default=-1)
    # A function would take the place of a background job in `$!`. Python ignores SIGPIPE.
    left_alone = {program for program, _, end in parts if end == "&"}
    left_alone.update(re.findall(r"\b(?:command -v|type(?: -\w+)?) +(\S+?)(?![\w./+-])", command))
    writers = {program for program, _, _ in parts[: last_pipe + 1]} - left_alone - {"", "tee"}
    names = " ".join(sorted(name for name in writers if "python" not in name))
    tees = last_pipe >= 0 and any(program == "tee" for program, _, _ in parts)
    return (_WRITERS.format(names=names) if names else "") + (_TEE if tees else "")


def ends_in_background(command: str) -> bool:
    """Whether the last real work that it starts is left running, with nothing to wait for it."""
    for program, text, end in reversed(_parts(command)):
        if end == "&" or re.search(_DETACHES, text):
            return True
        if (program and program not in _HOUSEKEEPING) or re.search(_AWAITS, text):
            return False
    return False


def has_background_job(command: str) -> bool:
    return any(end == "&" for _, _, end in _parts(command))


def runs(command: str, program: str) -> bool:
    """Whether one of its simple commands, as written, matches the pattern `program`."""
    return any(re.fullmatch(program, text.strip()) for _, text, _ in _parts(command))


def redirections(command: str) -> list[str]:
    """Return the files to which it sends output, as written."""
    return [path.strip("\"'") for path in re.findall(r""">\s*("[^"]+"|[^\s;&|)<>]+)""", command)]


def has_stages(command: str) -> bool:
    """Whether it runs Python or a script more than once, so that its steps may begin again."""
    parts = _parts(command)
    scripts = sum(bool(re.search(r"\bpython|\.(?:py|sh)\b", text)) for _, text, _ in parts)
    return scripts > 1 or any(program == "for" for program, _, _ in parts)


def _parts(command: str, *, substitutions: bool = False) -> list[tuple[str, str, str]]:
    """Return each simple command's program, its text, and the separator that ends it.

    `substitutions` looks inside quotes such as "$(ls | head -1)" too, and may find too many.
    """

    def blank(found: re.Match[str]) -> str:
        if substitutions and found[0].startswith('"') and re.search(r"\$\(|`", found[0]):
            return found[0]
        return " " if found[0].startswith(("#", "\\\n")) else "_"

    bare = re.sub(f"{_QUOTED}|{_ARITHMETIC}", blank, re.sub(_HEREDOC, r"\2", command))
    pieces = [*re.split(_SEPARATOR, bare), ""]
    return [
        (re.findall(_PROGRAM, text)[0], text, end)
        for text, end in zip(pieces[::2], pieces[1::2], strict=True)
    ]
