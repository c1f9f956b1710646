# From the project's root: conda env create -f environment.yml
name: trtlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - jupyterlab
  - ipywidgets
  - matplotlib-base
  - pandas
  - pip
  - pip:
      - netron
      - onnx
      - polygraphy
      - tensorrt-rtx; platform_machine == "x86_64" and sys_platform == "linux" or sys_platform == "win32"
      # Remove the "#" on the next line to add full TensorRT (several GB; it needs a GPU even to parse).
      # - tensorrt
      - .
