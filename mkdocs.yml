# Preview with: uv run --group docs mkdocs serve
site_name: nsh_pymc
site_description: PyMC samplers, filters and diagnostics tuned for a budget of n draws

nav:
  - Home: index.md
  - Sampling:
      - Samplers: samplers.md
      - Warm-up and transports: transports.md
      - The gradient decoder: decoder.md
      - Comparing models: comparing.md
      - Many fits, and long runs: many.md
      - Compiled densities: densities.md
      - Discrete variables: discrete.md
      - PyMC and its libraries: ecosystem.md
      - Diagnostics: diagnostics.md
      - Benchmarks: benchmarks.md
  - Filtering:
      - Tracking: tracking.md
      - Filter benchmarks: filter-benchmarks.md
  - Examples:
      - A hierarchical model: examples/hierarchical.md
      - Three psychometric curves: examples/psychometric.md
      - A recording: examples/recording.md
      - A GLM-HMM: examples/glm-hmm.md
  - Research:
      - Circuits: circuits.md
      - Papers: papers.md
      - Pipeline: pipeline.md
  - Reference:
      - nsh_pymc: reference/index.md
      - nsh_pymc.theory: reference/theory.md
      - nsh_pymc.neural: reference/neural.md
  - Architecture: architecture.md

theme:
  name: material
  font: false # The site loads nothing from elsewhere.
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

hooks: [docs/front_page.py]
exclude_docs: "*.py"

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
