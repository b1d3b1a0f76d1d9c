site_name: vmrjax
docs_dir: ..
site_dir: ../../site
exclude_docs: |
  /tools/*
  !/tools/site.css
extra_css: [tools/site.css]
hooks: [hooks.py]
strict: true
use_directory_urls: false
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
not_in_nav: "*.py.md"
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }
nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/first-model.md
      - tutorials/your-own-method.md
      - tutorials/videos-to-timeline.md
  - How to, with videos:
      - how-to/search-videos.md
      - how-to/search-speech.md
      - how-to/keep-a-library.md
      - how-to/use-the-page.md
      - how-to/export-to-an-editor.md
      - how-to/choose-an-encoder.md
      - how-to/train-on-your-own-labels.md
  - How to, in research:
      - how-to/train-on-a-benchmark.md
      - how-to/use-the-flax-modules.md
      - how-to/add-a-backbone.md
      - how-to/score-predictions.md
      - how-to/audit-for-bias.md
      - how-to/make-a-table.md
      - how-to/train-on-many-devices.md
      - how-to/export-a-model.md
  - The papers:
      - papers/dcm.md
      - papers/dfm.md
  - Results:
      - results/README.md
      - results/trial.md
      - results/search.md
      - results/speed.md
      - results/reliability.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/api.md
      - reference/models.md
      - reference/metrics.md
      - reference/labels.md
      - reference/features.md
      - reference/files.md
      - reference/glossary.md
  - The project:
      - how-to/upgrade.md
      - CHANGELOG.md
      - contributing.md
      - citing.md
