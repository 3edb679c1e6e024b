"""``python docs/build_api.py`` writes the API reference from the docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import jaxdens
from jaxdens import compat, engine
from jaxdens.compat import sklearn
from jaxdens.decision.experiment import ErrorEstimate
from jaxdens.decision.surfaces import Boundary
from jaxdens.decision.theory import BayesError
from jaxdens.densities.univariate import Univariate
from jaxdens.inference.bayes.grid import GridPosterior
from jaxdens.inference.bayes.mcmc import MCMCPosterior

PAGE = Path(__file__).with_name("api.md")
GROUPS = {
    module.__name__: [getattr(module, name) for name in module.__all__ if name[0] != "_"]
    for module in (jaxdens, compat, sklearn, engine)
} | {"Results and shared methods": [Univariate, GridPosterior, MCMCPosterior, Boundary]}
GROUPS["Results and shared methods"] += [BayesError, ErrorEstimate]
LISTED = [item for items in GROUPS.values() for item in items]


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def markdown(docstring):
    """From NumPy's style."""
    summary, *sections = re.split(r"^(\w+)\n-{4,}\n", inspect.cleandoc(docstring), flags=re.M)
    parts = [re.sub(r"^(===.*===)$", r"```text\n\1\n```", summary.strip(), flags=re.M | re.S)]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```python\n{body.strip()}\n```")
            continue
        entries = []
        for entry in re.split(r"\n(?=\S)", body.strip()):
            head, _, text = entry.partition("\n")
            name, _, kind = head.partition(" : ")
            label = f"- `{name}`" + f" ({kind})" * bool(kind)
            entries.append(label + f": {' '.join(text.split())}" * bool(text))
        parts.append(f"**{title}**\n\n" + "\n".join(entries))
    return re.sub(r"(?<!`)``(?!`)", "`", "\n\n".join(parts))


def members(cls):
    """Its public methods and properties, less those of a base that has an entry of its own."""
    found = {}
    for base in cls.__mro__:
        if base.__module__.startswith("jaxdens") and (base is cls or base not in LISTED):
            found = vars(base) | found
    for name, member in sorted(found.items()):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if name[0] != "_" and inspect.isfunction(function) and function.__doc__:
            title = signature(name, member) if function is member else name
            first, _, rest = markdown(function.__doc__).partition("\n")
            yield f"- **`{title}`**: {first}" + textwrap.indent(f"\n{rest}", "  ").rstrip()


def entry(item):
    lines, is_class = [f"### {item.__name__}"], inspect.isclass(item)
    built_by_users = inspect.isfunction(getattr(item, "__init__", None)) and (
        item not in GROUPS["Results and shared methods"] and item is not jaxdens.Fit
    )
    if not is_class or (built_by_users and item is not engine.Status):
        lines.append(f"`{signature(item.__name__, item.__init__ if is_class else item)}`")
    lines.append(markdown(item.__doc__))
    if names := getattr(item, "_fields", None) or getattr(item, "__members__", None):
        lines.append("It has " + ", ".join(f"`{name}`" for name in names) + ".")
    if base := next((b for b in getattr(item, "__mro__", ())[1:] if b in LISTED), None):
        lines.append(f"It has the methods of [{base.__name__}](#{base.__name__.lower()}).")
    return "\n\n".join([*lines, *(members(item) if is_class else ())])


def page():
    parts = ["# API reference", "`python docs/build_api.py` writes this page from the docstrings."]
    for title, items in GROUPS.items():
        parts += [f"## {title}", *map(entry, sorted(items, key=lambda item: item.__name__.lower()))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
