site_name: neurotopo
site_dir: out/site
use_directory_urls: false  # so that the pages also open as files
hooks: [docs/site_hooks.py]
exclude_docs: site_hooks.py
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
not_in_nav: |
  *.py.md
  *.yaml.md

theme:
  name: material
  font: false  # the site contacts no other server
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]

extra_css: [docs/site.css]

markdown_extensions:
  - def_list
  - pymdownx.superfences
  - toc: {permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            extensions: [docs/site_hooks.py]
            heading_level: 3
            members: false
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Start:
      - docs/getting-started.md
      - examples/README.md
  - Data:
      - docs/data.md
      - docs/files.md
      - docs/independence.md
      - docs/networks.md
  - Analyses:
      - docs/mapping.md
      - docs/analyses.md
      - docs/maps.md
      - docs/comparing.md
      - docs/similarity.md
      - docs/studies.md
  - Before you publish:
      - docs/error-rates.md
      - docs/untested.md
      - docs/papers.md
  - Look up:
      - docs/troubleshooting.md
      - docs/performance.md
      - Calls by subject: docs/api.md
      - Reference, A to Z: reference.md
      - CHANGELOG.md
      - CONTRIBUTING.md
