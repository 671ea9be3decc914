site_name: hullscan
site_description: Find stable crystals with a graph network, a machine-learned potential and DFT
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false  # web fonts would need a network connection
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [docs/generate_reference.py]
exclude_docs: |
  *.py
  __pycache__/

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [dft]  # hullscan.InputError is defined there
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Overview: index.md
  - Install: install.md
  - Tutorial: tutorial.md
  - Concepts:
      - Stability and the convex hull: concepts/stability.md
      - Prototypes and spaces: concepts/spaces.md
      - The graph network: concepts/network.md
      - The shipped model: concepts/model-card.md
      - Screening: concepts/screening.md
      - Campaigns: concepts/campaigns.md
      - Calculators: concepts/calculators.md
      - Alloy models: concepts/alloys.md
  - How-to guides:
      - Screen a space: how-to/screen.md
      - Relax compounds: how-to/relax.md
      - Compute hull distances: how-to/hull.md
      - Run a campaign: how-to/campaign.md
      - Run DFT: how-to/dft.md
      - Inspect and export results: how-to/results.md
      - Create a report: how-to/report.md
      - Work in Python: how-to/python.md
      - Import calculations: how-to/import.md
      - Train a model: how-to/train.md
      - Search a binary alloy: how-to/alloys.md
      - Add workers: how-to/workers.md
      - Run on a cluster: how-to/cluster.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Environment variables: reference/environment.md
      - Input files: reference/input-files.md
      - Output files: reference/output-files.md
      - Database: reference/database.md
      - Python API: reference/api.md
  - Benchmarks: benchmarks.md
