#include "core/interrupts.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <set>
#include <thread>

#include "core/text.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

struct Registry {
  std::recursive_mutex mutex;
  std::set<std::string> paths;
};

// Never destroyed: an interrupt may come while the process exits.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

// A second flock of one folder would wait for the first, even on the same thread.
thread_local int open_scopes = 0;

// A thread, unlike a handler, may take locks and walk folders.
void await_interrupt(sigset_t signals) {
  int number = 0;
  if (sigwait(&signals, &number) != 0) return;
  const auto lock = defer_interrupts();
  std::error_code ignored;
  for (const std::string& path : registry().paths) fs::remove_all(path, ignored);
  // Dying of the signal itself tells a calling script to stop too. A container's first process can't, so it exits.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  raise(number);
  _exit(128 + number);
}

void report_crash(int number) {
  const std::string_view message =
      number == SIGBUS ? "mpconvert: error: an input file shrank or became unreadable while in use\n"
                       : "mpconvert: internal error, please report it: a crash; the model may be malformed\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(3);
}

// False under nohup, or if a sanitizer has taken the signal.
bool is_unclaimed(int number) {
  struct sigaction current{};
  return sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_DFL;
}

}  // namespace

void handle_interrupts() {
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int number : {SIGBUS, SIGSEGV, SIGFPE}) {
    if (is_unclaimed(number)) std::signal(number, report_crash);
  }
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (is_unclaimed(number)) sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(await_interrupt, signals).detach();
}

void release_interrupts() {
  std::signal(SIGXFSZ, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

std::unique_lock<std::recursive_mutex> defer_interrupts() { return std::unique_lock(registry().mutex); }

TemporaryPath::TemporaryPath(const std::string& folder) {
  // Process numbers won't do: containers that share a folder often have the same.
  std::random_device random;
  path_ = cat(folder, ".mpconvert-", random(), '-', random(), ".tmp");
  const auto lock = defer_interrupts();
  registry().paths.insert(path_);
}

TemporaryPath::~TemporaryPath() {
  const auto lock = defer_interrupts();
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  registry().paths.erase(path_);
}

CommitScope::CommitScope(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
  if (open_scopes++ == 0) folder_ = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  // Commits take moments. A lock that is held for long is someone else's, as under `flock FOLDER mpconvert`.
  constexpr int kTries = 1000, kPauseMicroseconds = 10'000;
  for (int i = 0; i < kTries && folder_ >= 0 && flock(folder_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++i) {
    usleep(kPauseMicroseconds);
  }
  uninterrupted_ = defer_interrupts();
}

CommitScope::~CommitScope() {
  --open_scopes;
  if (folder_ >= 0) close(folder_);
}

}  // namespace mpconvert
