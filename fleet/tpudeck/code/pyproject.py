"""What a project's files say that a host cannot read for itself: TOML, and the version in git."""

import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpudeck.errors import InvalidInput
from tpudeck_agent.environment.packages import canonical
from tpudeck_agent.environment.project import CHIP_NAMES, read

Table = dict[str, Any]

# Tools that take the version from git, and the variable that each accepts in its place.
_VERSION_VARIABLES = {
    "hatch-vcs": "SETUPTOOLS_SCM_PRETEND_VERSION",
    "setuptools.scm|use_scm_version": "SETUPTOOLS_SCM_PRETEND_VERSION{for_name}",
    "pdm-backend": "PDM_BUILD_SCM_VERSION",
    "poetry-dynamic-versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "uv-dynamic-versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    r"\bpbr\b": "PBR_VERSION",
}


def facts(folder: Path) -> Table:
    """Its Pythons, and by kind of chip its `extras`, its `groups` and what Poetry `lists`."""
    table, legacy = _load(folder), _legacy(folder)
    poetry = table.get("tool", {}).get("poetry", {})
    extras = {*map(canonical, [*_extras(table), *_legacy_extras(legacy)])}
    # Beside a core extra, the dependencies alone are only what a laptop needs.
    core = ["core"] if "core" in extras else []
    groups = set(table.get("dependency-groups", ()))
    try:
        found: Table = {
            chips: {
                "extras": core + [name for name in names if name in extras][:1],
                "groups": [name for name in names if name in groups][:1],
                "lists": _poetry_lines(poetry, names),
            }
            for chips, names in CHIP_NAMES.items()
        }
        allowed = ",".join(_specifiers(poetry.get("dependencies", {}).get("python", "")))
    except (AttributeError, KeyError, TypeError):
        raise InvalidInput(
            "Poetry's tables in pyproject.toml cannot be read. Run `poetry check`, or name the"
            " packages with --pip."
        ) from None
    required = re.search(r"""python_requires\s*=\s*["']?([<>=!~][^"'\n]*)""", legacy)
    # From Poetry 2 on, its own table only adds details to the project's dependencies.
    standard = table.get("project", {}).get("dependencies")
    return found | {
        "pythons": allowed or (required[1] if required else ""),
        "poetry": not standard and bool(poetry.get("dependencies", {}).keys() - {"python"}),
        "package": poetry.get("package-mode", True),
    }


def version_variables(folder: Path) -> dict[str, str]:
    """What lets the project be built without `.git`, which is never synced."""
    text = read(folder / "pyproject.toml") + _legacy(folder)
    variable = next((v for tool, v in _VERSION_VARIABLES.items() if re.search(tool, text)), None)
    if variable is None:
        return {}
    # Without the name it would also set the version of any dependency that is built from source.
    named = re.search(r"""(?m)(?:^|[(,])\s*name\s*=\s*["']?([\w.-]+)["']?\s*(?:[,)#]|$)""", text)
    name = named[1] if named else None
    with suppress(InvalidInput):
        name = _load(folder).get("project", {}).get("name", name)
    for_name = f"_FOR_{canonical(name).upper().replace('-', '_')}" if name else ""
    return {variable.format(for_name=for_name): _version(folder)}


def _version(folder: Path) -> str:
    ask = ["git", "-C", str(folder), "describe", "--tags", "--long", "--match", "*[0-9]*"]
    try:
        said = subprocess.run(ask, capture_output=True, text=True).stdout
    except OSError:
        said = ""
    if not (found := re.search(r"(\d+(?:\.\d+)*(?:(?:a|b|rc)\d+)?).*-(\d+)-(g\w+)$", said)):
        return "0.0"
    return found[1] if found[2] == "0" else f"{found[1]}.post{found[2]}+{found[3]}"


def _load(folder: Path) -> Table:
    try:
        return tomllib.loads(read(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"pyproject.toml is not valid TOML: {error}. Correct it.") from None


def _extras(table: Table) -> list[str]:
    """Those of `[project]`, and those that a build tool's own table fills from files."""
    inner = (_extras(each) for each in table.values() if isinstance(each, dict))
    return [*table.get("optional-dependencies", ()), *(name for names in inner for name in names)]


def _legacy(folder: Path) -> str:
    return f"\n{read(folder / 'setup.py')}\n{read(folder / 'setup.cfg')}"


def _legacy_extras(text: str) -> list[str]:
    """A setup.py is not run here. To ask for an extra that it lacks costs only a warning."""
    if "extras_require" not in text:
        return []
    return re.findall(r"""(?m)(?:["']|^\s*|dict\()(\w+)["']?\]?\s*[:=]""", text)


def _poetry_lines(poetry: Table, names: tuple[str, ...]) -> list[str]:
    """Poetry's dependencies, with those of the chips' group and extra, as a requirements file."""
    extra = {each for name in names for each in poetry.get("extras", {}).get(name, ())}
    wanted = {
        name: wish
        for name, wish in poetry.get("dependencies", {}).items()
        if name in extra or not (isinstance(wish, dict) and wish.get("optional"))
    }
    for name in names:
        wanted |= poetry.get("group", {}).get(name, {}).get("dependencies", {})
    wanted.pop("python", None)
    wishes = [
        (name, each if isinstance(each, dict) else {"version": each})
        for name, wish in wanted.items()
        for each in (wish if isinstance(wish, list) else [wish])
    ]
    used = {wish.get("source") for _, wish in wishes}
    sources = [
        f"{'-f' if source['url'].endswith('.html') else '--extra-index-url'} {source['url']}"
        for source in poetry.get("source", ())
        if source.get("name") in used and "url" in source
    ]
    return [*sources, *(_requirement(name, wish) for name, wish in wishes)]


def _requirement(name: str, wish: Table) -> str:
    extras = f"[{','.join(wish['extras'])}]" if wish.get("extras") else ""
    if "path" in wish:
        return f"{'-e ' if wish.get('develop') else ''}./{wish['path']}{extras}"
    if "git" in wish:
        revision = wish.get("rev") or wish.get("tag") or wish.get("branch")
        line = f"{name}{extras} @ git+{wish['git']}" + (f"@{revision}" if revision else "")
        line += f"#subdirectory={wish['subdirectory']}" if "subdirectory" in wish else ""
    elif "url" in wish:
        line = f"{name}{extras} @ {wish['url']}"
    else:
        line = name + extras + ",".join(_specifiers(wish.get("version", "")))
    markers = [f"({wish['markers']})"] if "markers" in wish else []
    markers += [f"sys_platform == '{wish['platform']}'"] if "platform" in wish else []
    for specifier in _specifiers(wish.get("python", "")):
        version = specifier.lstrip("<>=!~")
        markers.append(f"python_version {specifier.removesuffix(version)} '{version}'")
    return f"{line} ; {' and '.join(markers)}" if markers else line


def _specifiers(constraint: str) -> list[str]:
    """Poetry's constraint as pip's. Of alternatives, it takes the last."""
    specifiers = []
    pattern = r"(\^|~=?|[<>!=]=?)?\s*(\d[\w.*+!]*)"
    for operator, version in re.findall(pattern, constraint.rpartition("|")[2]):
        if operator not in ("^", "~"):
            specifiers.append(f"{'==' if operator in ('', '=') else operator}{version}")
            continue
        parts = [int(part) for part in re.findall(r"(?:^|\.)(\d+)", version)]
        nonzero = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
        last = nonzero if operator == "^" else min(1, len(parts) - 1)
        specifiers += [f">={version}", "<" + ".".join(map(str, [*parts[:last], parts[last] + 1]))]
    return specifiers
