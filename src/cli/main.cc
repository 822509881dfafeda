#include "cli/cli.h"

#ifdef HAS_interpreter
int main(int argc, char** argv) { return mpconvert::run_cli(argc, argv); }
#else
int main() { return 3; }
#endif
