"""Write docs/api.md from the public signatures and numpydoc docstrings: `python docs/make_reference.py`."""

import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import bayesdml

PAGE = Path(__file__).with_name("api.md")
MODULES = ["bayesdml"] + [
    f"bayesdml.{name}" for name in ("inference", "diagnostics", "models", "evaluation", "theory")
]

HEADER = """\
<!-- Written by `python docs/make_reference.py`. Edit the docstrings, not this file. -->

# API reference

These names are public and stay; others may change. Estimators also have scikit-learn's usual methods, such as
`get_params`, `fit_transform`, `set_output` and `score`."""
HEADING = re.compile(r"^(\S.*)\n-{3,}\n", re.MULTILINE)
LISTS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns", "See Also"}
# What a fit asks of a posterior. Whatever the page lists is promised for good, so these stay off it.
HOOKS = {
    "are_metrics",
    "as_draws",
    "as_observed",
    "is_pooled",
    "lengths",
    "log_likelihood",
    "mass",
    "pairs_at",
    "quantiles_of",
    "roots",
    "at",
    "between",
    "deviations",
    "distances",
    "is_sound",
    "path",
    "root",
    "scored_draws",
    "shape",
    "take",
    "trials",
    "without_rows",
}


def exported(module_name: str) -> dict[str, object]:
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__}


def members(value: object) -> dict[str, object]:
    """Return the functions behind a class's public methods and properties, less other packages' own."""
    if hasattr(value, "check_settings"):  # users construct and call a backend, prior or likelihood, no more
        return {}
    found = {}
    for base in getattr(value, "__mro__", ()):
        for name, member in vars(base).items():
            if not name.startswith("_") and name not in HOOKS:
                found.setdefault(name, _function_of(member))
    return {name: f for name, f in found.items() if inspect.isfunction(f) and _is_ours(f)}


@cache
def received() -> dict[str, type]:
    """Return the classes that the top-level names hand to users, and that no public module exports."""
    public = {name for module in MODULES for name in exported(module)}
    found = {}
    queue = [*exported("bayesdml").values()]
    for value in queue:
        for function in members(value).values() if inspect.isclass(value) else [value]:
            # Read as text, since the annotation may name a class that is imported only for type checkers.
            for name in re.findall(r"\w+", str(inspect.get_annotations(function).get("return"))):
                if name in _classes() and name not in public and name not in found:
                    found[name] = _class_named(name)
                    queue.append(found[name])
    return dict(sorted(found.items()))


def reference() -> str:
    """Return the text of the page."""
    parts = [(name, importlib.import_module(name).__doc__, exported(name)) for name in MODULES]
    parts.insert(1, ("What estimators return", "You receive these, and do not construct them.", received()))
    blocks, homes = [HEADER], {}
    blocks.append("\n".join(f"- {_link(title)}: {', '.join(map(_link, names))}" for title, _, names in parts))
    for title, introduction, names in parts:
        blocks += [f"## {title}", *_docstring(inspect.cleandoc(introduction))]
        for name, value in names.items():
            if value in homes:
                blocks.append(f"{_link(name)} can also be imported from here.")
            else:
                homes[value] = name
                blocks += _entry(name, value, homes)
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, value: object, homes: dict[object, str]) -> Iterator[str]:
    """`homes` names the entry that already describes each object, so that a shared method stands once."""
    yield f"### {name}"
    if name not in received() and not getattr(value, "_is_protocol", False):
        call = textwrap.fill(name + _signature(value), 100, subsequent_indent="    ", break_on_hyphens=False)
        yield f"```text\n{call}\n```"
    yield from _docstring(inspect.getdoc(value))
    shared: dict[str, list[str]] = {}
    for member, function in members(value).items():
        text = inspect.getdoc(getattr(value, member)) or ""
        is_property = isinstance(getattr(value, member), property | cached_property)
        title = member if is_property else member + _signature(function)
        home = homes.setdefault((title, text), name)
        if home == name:
            yield f"#### `{name}.{title}`"
            yield from _docstring(text)
        else:
            shared.setdefault(home, []).append(f"`{member}`")
    for home, names in shared.items():
        yield f"**As in {_link(home)}:** {', '.join(names)}."


def _signature(value: object) -> str:
    """Annotations are left out: the docstring gives the shapes, and their text differs between Pythons."""
    signature = inspect.signature(value)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<function (\S+) at \w+>", r"\1", text).replace("'", '"')


def _docstring(text: str) -> Iterator[str]:
    summary, *sections = HEADING.split(text)
    yield from _prose(summary)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title in LISTS and "\n- " not in body:
            yield "\n".join(_item(item) for item in re.split(r"\n+(?=\S)", body.strip()))
        else:
            yield from _prose(body)


def _prose(text: str) -> Iterator[str]:
    for paragraph in filter(str.strip, re.split(r"\n{2,}", text.strip("\n"))):
        if paragraph.startswith((">>>", " ")):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield _escape(paragraph)


def _item(text: str) -> str:
    """Turn numpydoc's "names : type", with its indented description, into a bullet."""
    first, _, description = text.partition("\n")
    names, colon, kind = first.partition(" : ")
    if colon or re.fullmatch(r"[\w.]+", names):
        names = ", ".join(f"`{name}`" for name in names.split(", "))
    description = " ".join(description.split())
    # A first line that fills its width is a sentence that carries on below, not a type.
    stop = "." if description and len(first) < 85 else ""
    return _escape(f"- {names}{': ' if colon else ''}{kind}{stop} {description}".rstrip())


def _escape(text: str) -> str:
    """Outside code spans, keep Markdown from reading a product as emphasis, or a comparison as a tag."""
    return re.sub(r"(`[^`]*`)|(?<=\S)\*|[*<](?=\S)", lambda match: match[1] or "\\" + match[0], text)


def _link(title: str) -> str:
    return f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})"


def _function_of(member: object) -> object:
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, cached_property) else getattr(member, "__func__", member)


def _is_ours(value: object) -> bool:
    return value.__module__.partition(".")[0] == "bayesdml"


@cache
def _classes() -> dict[str, set[type]]:
    """Every class of the package by its bare name, so that this script holds no private module's path."""
    classes: dict[str, set[type]] = {}
    for module in pkgutil.walk_packages(bayesdml.__path__, "bayesdml."):
        if not module.name.endswith("__main__"):
            for value in vars(importlib.import_module(module.name)).values():
                if inspect.isclass(value) and _is_ours(value) and not value.__name__.startswith("_"):
                    classes.setdefault(value.__name__, set()).add(value)
    return classes


def _class_named(name: str) -> type:
    candidates = _classes().get(name, set())
    if len(candidates) != 1:
        raise LookupError(f"The reference needs one class named {name}, but bayesdml has {len(candidates)}.")
    return next(iter(candidates))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
