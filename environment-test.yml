# Programs that single tests run. They live apart, so that a build need not wait for them.
name: mpconvert-test
channels:
  - conda-forge
dependencies:
  - alsa-lib
  - firefox
  - fish
  - gtk3
  - openssh
  - valgrind
  - zsh
