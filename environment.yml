# What ./dev builds and tests with. Python and ONNX Runtime serve the tests and benchmarks only.
name: mpconvert
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=15
  - cmake>=3.28
  - ninja
  - ccache
  - mold
  - libonnx=1.22
  - libprotobuf
  - onednn=3.13=omp*
  - libhwy
  - libjemalloc
  - cli11
  - nlohmann_json
  - openssl
  - zlib
  - libzip
  - libpng
  - libjpeg-turbo
  - gtest
  - rapidcheck
  - python=3.11
  - onnx=1.22
  - onnxruntime=*=*cpu*
  - numpy
  - pillow
  - jsonschema
  - distributed
  - pytest
  - ruff
  - mypy
