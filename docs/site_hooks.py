"""Lay the site out as the repository is, so that the same links work in both."""

import ast
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES = ("*.md", "examples/README.md")
LISTINGS = ("examples/*.py", "examples/*.yaml", "data_catalog.yaml", "neurotopo/study/demo.yaml")


class AsProse(griffe.Extension):
    """Our sections are sentences, often about several names, which would be read as types."""

    def on_function_instance(self, *, func, **_):
        if func.docstring:
            text, *examples = func.docstring.value.partition("Examples\n--------")
            text = re.sub(r"(?m)^(\w+)\n-{4,}$", r"**\1**\n", text)
            text = re.sub(r"(?m)^(\S.*)\n {4}(?=\S)", definition, text)
            func.docstring.value = "".join([text, *examples])


def definition(match):
    names, colon, kind = match[1].partition(" : ")
    return f"\n`{names}`{colon.lstrip()}{kind}\n:   "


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


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "docs/api.md":
        paths = exported("neurotopo.models") | exported("neurotopo")
        links = {f"`{name}`": f"[`{name}`][{path}]" for name, path in paths.items()}
        markdown = re.sub(r"`\w+`", lambda found: links.get(found[0], found[0]), markdown)
    return re.sub(r"\]\(([^):]+\.(?:py|yaml))\)", r"](\1.md)", markdown)


def matching(patterns):
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def name_of(path):
    return path.relative_to(ROOT).as_posix()


def exported(package):
    """Each public name's full path."""
    stub = ast.parse((ROOT / package.replace(".", "/") / "__init__.pyi").read_text("utf-8"))
    imports = [(n.name, at.module) for at in stub.body if at.module for n in at.names]
    return {name: f"{package}.{module}.{name}" for name, module in sorted(imports)}


def reference():
    """Every public name's docstring."""
    top, models = exported("neurotopo"), exported("neurotopo.models")
    lines = ["# Reference", "These calls are also [listed by subject](docs/api.md)."]
    lines += ["## neurotopo", *(f"::: {path}" for path in top.values()), "## neurotopo.models"]
    lines += [f"::: {path}" for name, path in models.items() if name not in top]
    return "\n\n".join(lines)
