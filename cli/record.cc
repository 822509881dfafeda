#include "cli/record.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "core/atomic_file.h"
#include "core/error.h"
#include "core/interrupts.h"
#include "core/temporary_folder.h"
#include "data/hugging_face/find_python.h"

namespace mpconvert {

// The name and the text of each module, then a null.
extern const char* const kRecorderModules[];

void record_program(const Options& options, const std::vector<std::string>& command) {
  if (options.output.empty()) throw InputError("record needs a folder for the samples: -o DIR");
  const TemporaryFolder site;  // the recorder removes it
  const ScratchWrites scratch;
  for (const char* const* module = kRecorderModules; *module; module += 2)
    write_file(site.path_of(cat("_recorder/", module[0])), module[1]);
  const char* start =
      "import sys; sys.path.append(sys.argv[1]); from _recorder.command import main; main(*sys.argv[1:])";
  std::vector<std::string> words = {"", "-I", "-S", "-c", start, site.path(), options.output};
  words.insert(words.end(), {cat(options.max_examples), cat(options.max_size.value_or(0)), cat(options.synthetic.seed),
                             options.quiet ? "quiet" : ""});
  words.insert(words.end(), command.begin(), command.end());
  // Where we have no Python, the program's own will do.
  std::vector<std::string> pythons = {find_python()};
  if (std::filesystem::path(command[0]).filename().string().starts_with("python")) pythons.push_back(command[0]);
  release_interrupts();
  for (const std::string& python : pythons) {
    words[0] = python;
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    execvp(arguments[0], arguments.data());
  }
  const std::string cause = std::strerror(errno);
  throw InputError("recording needs Python, but can't start ", quote(pythons[0]), ": ", cause,
                   "; set MPCONVERT_PYTHON to one");
}

}  // namespace mpconvert
