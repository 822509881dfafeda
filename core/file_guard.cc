#include "core/file_guard.h"

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "core/error.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

using FileId = std::pair<dev_t, ino_t>;

struct GuardedFile {
  std::string role, path;
  Objection objection;
};
using FilesById = std::map<FileId, GuardedFile>;

struct Ledger {
  FilesById inputs, outputs;
  std::map<std::string, GuardedFile> claims;  // by place_of(), as an output need not exist yet
  std::set<FileId> walked_folders;
};

std::recursive_mutex ledger_mutex;
Ledger ledger;
int open_guards = 0;

std::optional<FileId> identify(const std::string& path, mode_t kind = S_IFREG) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || (status.st_mode & S_IFMT) != kind) return {};
  return FileId{status.st_dev, status.st_ino};
}

// The folder entry that a rename to this path replaces.
std::string place_of(const std::string& path) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(path, ignored);
  return fs::weakly_canonical(whole.parent_path(), ignored) / whole.filename();
}

// A deleted file's identity passes to a new one, so an entry counts only while its path still leads there.
const GuardedFile* find_file(const FilesById& files, const std::optional<FileId>& id) {
  const auto entry = id ? files.find(*id) : files.end();
  return entry != files.end() && identify(entry->second.path) == id ? &entry->second : nullptr;
}

[[noreturn]] void refuse_output(const GuardedFile& output, const std::string& victim) {
  throw InputError(output.role, ' ', quote(output.path), " would overwrite ", victim, "; choose another path");
}

std::string describe_input(const GuardedFile& input) {
  return input.role.empty() ? cat(quote(input.path), ", which this run reads") : input.role;
}

void check_victim(const GuardedFile& output) {
  const std::optional<FileId> id = identify(output.path);
  if (const GuardedFile* input = find_file(ledger.inputs, id)) refuse_output(output, describe_input(*input));
  const std::string victim = id && output.objection ? output.objection(output.path) : "";
  if (!victim.empty()) refuse_output(output, victim);
}

}  // namespace

FileGuard::FileGuard() {
  const std::lock_guard lock(ledger_mutex);
  ++open_guards;
}

FileGuard::~FileGuard() {
  const std::lock_guard lock(ledger_mutex);
  if (--open_guards == 0) ledger = {};
}

void protect_input(const std::string& path, const std::string& role) {
  const std::optional<FileId> id = identify(path);
  const std::lock_guard lock(ledger_mutex);
  if (open_guards == 0 || !id) return;
  if (!find_file(ledger.inputs, id)) ledger.inputs[*id] = {role, path};
  if (const GuardedFile* output = find_file(ledger.outputs, id))
    refuse_output(*output, describe_input(ledger.inputs[*id]));
}

void protect_inputs_below(const std::string& folder, const std::string& role, bool (*counts)(const std::string& name)) {
  const std::optional<FileId> id = identify(folder, S_IFDIR);
  const std::lock_guard lock(ledger_mutex);
  if (open_guards == 0 || !id || !ledger.walked_folders.insert(*id).second) return;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!entry->is_directory(ignored)) {
      if (counts(name)) protect_input(entry->path(), role);
    } else if (!name.starts_with('.')) {
      protect_inputs_below(entry->path(), role, counts);
    }
  }
}

bool is_protected_input(const std::string& path) {
  const std::lock_guard lock(ledger_mutex);
  return find_file(ledger.inputs, identify(path)) != nullptr;
}

void claim_output(const std::string& role, const std::string& path, Objection objection) {
  const GuardedFile output{role, path, std::move(objection)};
  const std::optional<FileId> id = identify(path);
  const std::string place = place_of(path);
  const std::lock_guard lock(ledger_mutex);
  const auto claim = ledger.claims.find(place);
  const GuardedFile* rival = claim != ledger.claims.end() ? &claim->second : find_file(ledger.outputs, id);
  if (rival && rival->role != role) refuse_output(output, rival->role);
  check_victim(output);
  if (open_guards == 0) return;
  ledger.claims[place] = output;
  if (id) ledger.outputs[*id] = output;
}

void check_output(const std::string& path) {
  if (!identify(path)) return;
  const std::lock_guard lock(ledger_mutex);
  const auto claim = ledger.claims.find(place_of(path));
  check_victim(claim != ledger.claims.end() ? claim->second : GuardedFile{"the output", path});
}

}  // namespace mpconvert
