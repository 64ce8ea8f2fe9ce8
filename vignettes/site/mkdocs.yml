# MkDocs needs its settings outside the folder of pages itself, so they are in this one.
site_name: likelihoodist
docs_dir: ..
site_dir: ../../site
exclude_docs: |
  /site/*
  !/site/tables.css
use_directory_urls: false
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [site/tables.css]
hooks: [table_bars.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - glossary.md
  - One study:
      - A first analysis: first-analysis.md
      - A regression: regression.md
      - A randomised trial: trial.md
      - A monitored trial: monitoring.md
      - A longitudinal trial: longitudinal.md
      - A survival analysis: survival.md
      - A factorial experiment: factorial.md
      - A multi-centre study: mixed.md
      - Multiple imputations: imputation.md
      - Your own model: own-model.md
      - Two models: two-models.md
  - Many features or studies:
      - Eight schools: eight-schools.md
      - A meta-analysis: meta-analysis.md
      - Golub's genes: golub.md
      - Evidence for no effect: no-effect.md
      - RNA-seq counts: rna-seq.md
      - A case-control study: case-control.md
      - Replication: replication.md
  - Look-up:
      - api.md
      - models.md
      - lifetimes.md
      - nonlinear.md
      - quantities.md
      - data.md
      - hypotheses.md
      - scans.md
      - genes.md
      - reports.md
      - planning.md
      - from-r.md
  - How it works:
      - mathematics.md
      - error-rates.md
      - speed.md
      - code.md
