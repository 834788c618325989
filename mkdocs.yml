site_name: Tenloom
site_description: A tensor compiler in pure Python
use_directory_urls: false  # So that the pages also open from a folder.

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins: [search]
hooks: [tools/api_reference.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - command.md
      - performance.md
  - Deploy a model:
      - "Guide: an ONNX model": guides/onnx-model.md
      - "Guide: a PyTorch model": guides/pytorch-model.md
      - "Guide: a language model": guides/chat.md
      - "Guide: quantization": guides/int8.md
      - models.md
      - onnx.md
      - pytorch.md
      - torch-compile.md
      - language-models.md
      - quantized.md
      - coreml.md
      - precision.md
      - error-budget.md
      - int8-cpu.md
  - Write kernels:
      - "Guide: a kernel": guides/kernel.md
      - "Tutorial: scheduling a matmul": tutorial.md
      - te.md
      - operators.md
      - relay.md
      - gradients.md
      - script.md
      - block-schedules.md
      - runtime.md
      - platforms.md
      - safety.md
      - tuning.md
      - views.md
  - Classic TVM:
      - "Guide: a classic program": guides/classic-program.md
      - classic.md
      - classic-tuning.md
  - Hardware:
      - "Guide: a GPU": guides/gpu-model.md
      - gpu-automatic.md
      - gpu.md
      - "Guide: a microcontroller": guides/microcontroller.md
      - micro.md
      - boards.md
      - vta.md
  - Internals:
      - architecture.md
      - accelerators.md
  - API reference:
      - reference/tenloom.md
      - reference/te.md
      - reference/tir.md
      - reference/topi.md
      - reference/relay.md
      - reference/runtime.md
      - reference/frontend.md
      - reference/hardware.md
