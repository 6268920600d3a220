site_name: edgeda
site_description: Activity and fault classifiers that adapt to a new person or machine
site_dir: build/manual
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from elsewhere.
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code, def_list]
hooks: [scripts/command_reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list

nav:
  - index.md
  - Tutorials:
      - tutorials/wearable.md
      - tutorials/machine.md
  - Bring data:
      - files.md
      - streams.md
      - conditioning.md
      - firmware.md
  - Make a model:
      - training.md
      - models.md
      - adaptation.md
      - machines.md
      - papers.md
      - python.md
      - bench.md
  - Serve it:
      - gateway.md
      - alarms.md
      - page.md
      - operations.md
      - mqtt.md
      - fleet.md
      - raspberry-pi.md
      - on-sensor.md
  - Reference:
      - commands.md
      - configuration.md
      - topics.md
      - http.md
      - formats.md
      - stored.md
      - frame.md
      - api.md
      - glossary.md
  - Results:
      - results/wearers.md
      - results/machines.md
      - results/alarms.md
      - results/papers.md
      - results/models.md
      - results/on-sensor.md
      - results/files.md
      - results/streams.md
      - results/gateway.md
      - results/storage.md
      - results/page.md
      - results/commands.md
  - development.md
