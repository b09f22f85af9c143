"""Lay the site out as the repository is, so that the same links work in both."""

import ast
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES = ("*.md", "examples/README.md")
LISTINGS = ("examples/*.py", "examples/*.yaml", "data_catalog.yaml", "neurotopo/study/demo.yaml")


class ProseReturns(griffe.Extension):
    """Our "Returns" are sentences, which would be read as a list of types."""

    def on_function_instance(self, *, func, **_):
        if func.docstring:
            func.docstring.value = func.docstring.value.replace(
                "Returns\n-------", "Result\n------"
            )


def on_files(files, config):
    own = [file for file in files if file.src_dir == config.docs_dir]
    paths = [Path(file.abs_src_path) for file in own if not file.inclusion.is_excluded()]
    site = [file for file in files if file not in own]
    for path in [*paths, *matching(PAGES)]:
        site.append(File.generated(config, name_of(path), abs_src_path=str(path)))
    for path in matching(LISTINGS):
        text = f"# {path.name}\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
        site.append(File.generated(config, f"{name_of(path)}.md", content=text))
    return Files([*site, File.generated(config, "reference.md", content=reference())])


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(([^):]+\.(?:py|yaml))\)", r"](\1.md)", markdown)


def matching(patterns):
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def reference():
    """Every public name's docstring."""
    lines = ["# Reference", "These calls are also [listed by subject](docs/api.md)."]
    seen = set()
    for package in ("neurotopo", "neurotopo.models"):
        stub = ast.parse((ROOT / package.replace(".", "/") / "__init__.pyi").read_text("utf-8"))
        homes = {
            n.name: f"{package}.{at.module}" for at in stub.body if at.module for n in at.names
        }
        lines.append(f"## {package}")
        lines += [f"::: {homes[name]}.{name}" for name in sorted(homes.keys() - seen)]
        seen |= homes.keys()
    return "\n\n".join(lines)
