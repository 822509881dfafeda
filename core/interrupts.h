// What happens to unfinished outputs when the process is told to stop.
#pragma once

#include <mutex>
#include <string>

namespace mpconvert {

// From now on, Ctrl-C and its kin remove the temporary paths before they end the process. A file size limit, an input
// that shrinks while mapped, or a crash ends it with a message and exit 3. For main(), before it starts threads.
void handle_interrupts();
// Gives the calling thread its signals back, before it becomes another program.
void release_interrupts();

// A hidden name in `folder` (empty, or ending in /) that no other run uses. What is there is removed when this is
// destroyed or the process is interrupted.
class TemporaryPath {
 public:
  explicit TemporaryPath(const std::string& folder);
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;
  ~TemporaryPath();
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Interrupts wait for as long as the result lives. It may be taken again on the same thread.
std::unique_lock<std::recursive_mutex> defer_interrupts();

// Makes several renames one step: interrupts wait, and so do other runs that commit to the folder of `path`.
class CommitScope {
 public:
  explicit CommitScope(const std::string& path);
  CommitScope(const CommitScope&) = delete;
  CommitScope& operator=(const CommitScope&) = delete;
  ~CommitScope();

 private:
  int folder_ = -1;
  std::unique_lock<std::recursive_mutex> uninterrupted_;
};

}  // namespace mpconvert
