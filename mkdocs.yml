# Preview with: uv run --group docs mkdocs serve
site_name: nsh_pymc
site_description: PyMC samplers, filters and diagnostics tuned for a budget of n draws

nav:
  - Home: index.md
  - Getting started:
      - Your first fit: getting-started.md
      - A hierarchical model: examples/hierarchical.md
      - Three psychometric curves: examples/psychometric.md
      - Decoding a recording: examples/recording.md
      - A GLM-HMM: examples/glm-hmm.md
  - How-to guides:
      - Respond to a warning: warnings.md
      - Estimate from few draws: decoder.md
      - Fit new or many data sets: many.md
      - Compare models: comparing.md
      - Sample discrete variables: discrete.md
      - Use Bambi and other libraries: ecosystem.md
      - Track a changing state: tracking.md
      - Simulate circuits and test recordings: circuits.md
      - Run the pipeline: pipeline.md
  - Explanations:
      - Tuning for n draws: tuning.md
      - How warm-up works: transports.md
      - How a model is compiled: densities.md
      - How the filter works: filter.md
      - The papers: papers.md
      - Architecture: architecture.md
  - Reference:
      - Sampler settings and results: samplers.md
      - The summary and its plots: diagnostics.md
      - Benchmarks: benchmarks.md
      - Filter benchmarks: filter-benchmarks.md
      - Glossary: glossary.md
      - nsh_pymc: reference/index.md
      - nsh_pymc.theory: reference/theory.md
      - nsh_pymc.neural: reference/neural.md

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

hooks: [docs/front_page.py, docs/equations.py]
exclude_docs: "*.py"

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
