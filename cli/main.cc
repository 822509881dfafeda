#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "cli/cli.h"

namespace {

// An idle OpenMP thread spins for milliseconds by default. On a machine that is busy with other work, as in CI, it then
// holds the core that its partner needs, and a run takes many times as long. OpenMP reads its settings only as the
// process starts, so the process starts again. If that fails, it just goes on.
void shorten_spinning(char** argv) {
  const bool started_by_loader = getauxval(AT_BASE) == 0;
  if (std::getenv("GOMP_SPINCOUNT") || std::getenv("OMP_WAIT_POLICY") || started_by_loader) return;
  if (setenv("GOMP_SPINCOUNT", "10000", 0) == 0) execv(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv);
}

}  // namespace

int main(int argc, char** argv) {
  // A recorded program would inherit the setting.
  if (argc < 2 || std::string_view(argv[1]) != "record") shorten_spinning(argv);
  return mpconvert::run_cli(argc, argv);
}
