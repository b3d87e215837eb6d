# `make docs` has Zensical build the API reference from the docstrings of the names that docs/reference/ lists.
site_name: mfjax
docs_dir: docs/reference
site_dir: build/reference
use_directory_urls: false # So that the pages open from a folder, with no server.
theme:
  name: material
  font: false
nav: [index.md, games.md, solving.md, policies.md, solvers.md, control.md, plots.md, config.md]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/reference_fields.py]
            members: false # Each page lists the members that are for users.
            inherited_members: true
            show_root_heading: true
            show_symbol_type_toc: true
            show_bases: false
            show_source: false
            show_attribute_values: false
            separate_signature: true
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
