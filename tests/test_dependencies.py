"""What pyproject.toml declares. `./dev lowest` tries the bounds themselves."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent


def normalised(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def imported_packages():
    for folder in "eventcloud", "peers", "proxies", "simulations":
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (each.name.partition(".")[0] for each in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield node.module.partition(".")[0]


def test_every_package_that_is_imported_has_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [wanted for name, wanted in project["optional-dependencies"].items() if name != "dev"]
    requirements = [each for wanted in (project["dependencies"], *extras) for each in wanted]
    assert [each for each in requirements if ">=" not in each] == []
    bounded = {normalised(re.match(r"[\w.-]+", each)[0]) for each in requirements}
    providers = packages_distributions()
    outside = set(imported_packages()) - {*sys.stdlib_module_names, "eventcloud"}
    assert [p for p in outside if bounded.isdisjoint(map(normalised, providers[p]))] == []
