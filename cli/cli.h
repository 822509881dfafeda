#pragma once

namespace mpconvert {

// Runs one command line and returns its exit code.
int run_cli(int argc, char** argv);

}  // namespace mpconvert
