#include "core/staged_folder.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <set>

#include "core/atomic_file.h"
#include "core/error.h"
#include "core/file_kind.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// The target itself or the nearest folder above it, so that both lie on one file system.
std::string staging_place(const std::string& target) {
  const std::string place = nearest_existing(target);
  if (!place.empty() && !is_folder(place)) {
    throw InputError("-o ", quote(target), " must be a folder, but ", quote(place.substr(0, place.size() - 1)),
                     " is a file");
  }
  return place;
}

}  // namespace

StagedFolder::StagedFolder(std::string target) : target_(std::move(target)), hidden_(staging_place(target_)) {
  claim_output("the output", target_, nullptr);
  const auto uninterrupted = defer_interrupts();
  std::error_code error;
  fs::create_directory(path(), error);
  check(error);
}

std::string StagedFolder::prepare(const std::string& name) const {
  const fs::path staged = fs::path(path()) / name;
  std::error_code error;
  fs::create_directories(staged.parent_path(), error);
  check(error);
  // What replaces this empty file takes the permissions over, and so does a model's external data.
  const ScratchWrites scratch;
  if (fs::is_regular_file(target_of(name), error)) {
    write_file(staged, "");
    copy_permissions(target_of(name), staged);
  }
  return staged;
}

void StagedFolder::claim(const std::string& name, const Objection& objection) const {
  std::error_code ignored;
  fs::path folder = target_;
  for (const fs::path& part : fs::path(name).parent_path()) {
    const fs::file_status status = fs::symlink_status(folder /= part, ignored);
    if (fs::exists(status) && !fs::is_directory(status)) {
      throw InputError("the output ", quote(target_of(name)), " would overwrite what is behind ",
                       quote(folder.string()), ", which is a file or a link; choose another path");
    }
  }
  if (const fs::file_status status = fs::status(target_of(name), ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    throw InputError("the output ", quote(target_of(name)), " is not a plain file");
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0 && errno != ENOENT) check({errno, std::generic_category()});
  claim_output("the output", target_of(name), objection);
}

void StagedFolder::commit(const std::vector<std::string>& names, const Objection& objection) const {
  const CommitScope scope(target_);
  for (const std::string& name : names) claim(name, objection);
  std::error_code error;
  if (!fs::exists(target_, error)) {
    const fs::path target = fs::weakly_canonical(fs::absolute(target_) / "", error).parent_path();
    fs::create_directories(target.parent_path(), error);
    fs::rename(path(), target, error);
    check(error);
    return sync_folder(target.parent_path());
  }
  std::set<fs::path> folders;
  for (const std::string& name : names) folders.insert(fs::path(target_of(name)).parent_path());
  for (const fs::path& folder : folders) {
    fs::create_directories(folder, error);
    check(error);
  }
  for (const std::string& name : names) {
    const std::string staged = cat(path(), '/', name);
    copy_permissions(target_of(name), staged);
    fs::rename(staged, target_of(name), error);
    check(error);
  }
  for (const fs::path& folder : folders) sync_folder(folder);
}

void StagedFolder::check(const std::error_code& error) const {
  if (error) throw SystemError("can't write to ", quote(target_), ": ", error.message());
}

}  // namespace mpconvert
