# clang-tidy lives apart: beside the compiler's packages, the solver picks a far older version.
name: mpconvert-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clang-22=22.1.0
