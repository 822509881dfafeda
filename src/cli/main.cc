#include "cli/cli.h"

int main(int argc, char** argv) { return mpconvert::run_cli(argc, argv); }
