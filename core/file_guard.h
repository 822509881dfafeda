// Keeps a run from replacing a file that it reads, or one that is not its to replace. Files are told apart by identity,
// so no spelling of a path and no link gets past it. MappedFile records what is read, and AtomicFile asks before it
// writes.
#pragma once

#include <functional>
#include <string>

namespace mpconvert {

// The extent of a run: inputs and outputs are remembered until the outermost guard ends.
class FileGuard {
 public:
  FileGuard();
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard();
};

// Marks a file as an input, for those that are read late, or by a child. `role` is for messages: "the labels".
// An InputError if it is a claimed output. A path that leads to no plain file is ignored.
void protect_input(const std::string& path, const std::string& role = "");
// The same for the files below `folder` whose names pass `counts`, through links, but not in hidden folders.
void protect_inputs_below(const std::string& folder, const std::string& role, bool (*counts)(const std::string& name));
bool is_protected_input(const std::string& path);

// Why the existing file at a path must stay, such as "an original model". Empty if it may go.
using Objection = std::function<std::string(const std::string& path)>;

// Announces an output before the work, so that a refusal comes early. An InputError if it is an input, another output
// or objected to. A role may claim a path again.
void claim_output(const std::string& role, const std::string& path, Objection objection);
// Checks again, as the file is about to be replaced. A path that was not claimed must only be no input.
void check_output(const std::string& path);

}  // namespace mpconvert
