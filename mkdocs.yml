site_name: jaxik
site_description: Fast, differentiable kinematics in JAX
use_directory_urls: false  # so that the built site also works from a folder

theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from the network

exclude_docs: "*.py\n__pycache__/"
extra_css: [reference/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/reference/docstrings.py]
            filters: ["!^_"]
            members_order: source
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - recipes.md
      - coming-from.md
      - glossary.md
  - Guides:
      - conventions.md
      - models.md
      - files.md
      - solving.md
      - rigs.md
      - tracking.md
      - gradients.md
      - calibration.md
      - collision.md
      - dynamics.md
      - trajectories.md
      - characters.md
      - viewer.md
      - command.md
      - setups.md
      - accelerators.md
  - Reference:
      - reference/jaxik.md
      - reference/rotations.md
      - reference/io.md
      - reference/robots.md
      - reference/rigs.md
      - reference/collision.md
      - reference/trajectory.md
      - reference/character.md
      - reference/viz.md
  - About:
      - mathematics.md
      - architecture.md
      - performance.md
      - limits.md
      - compatibility.md
      - contributing.md
