#include "core/subprocess.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/error.h"

namespace mpconvert {
namespace {

// 0, or the error number.
int spawn(const std::vector<std::string>& command, int channel, int errors, int& process) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  // We block the interrupts to wait for them on a thread. The child must still die of Ctrl-C.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

Subprocess::Subprocess(const std::vector<std::string>& command) : errors_(memfd_create("errors", MFD_CLOEXEC)) {
  // A socket, unlike a pipe, can be written to without the risk of SIGPIPE.
  std::array<int, 2> ends{-1, -1};
  const bool is_connected = errors_ >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0;
  const int error = is_connected ? spawn(command, ends[1], errors_, process_) : errno;
  channel_ = ends[0];
  close(ends[1]);
  if (error == 0) return;
  close(channel_);
  close(errors_);
  throw InputError("can't start ", quote(command[0]), ": ", std::strerror(error));
}

Subprocess::~Subprocess() {
  if (process_ > 0) kill(process_, SIGKILL);
  wait();
  close(channel_);
  close(errors_);
}

bool Subprocess::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(channel_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

bool Subprocess::read(void* out, size_t length) const {
  for (size_t done = 0; done < length;) {
    const ssize_t got = TEMP_FAILURE_RETRY(recv(channel_, static_cast<char*>(out) + done, length - done, 0));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

bool Subprocess::read_line(std::string& line) const {
  line.clear();
  std::array<char, 1 << 14> buffer{};
  while (!line.ends_with('\n')) {
    const ssize_t got = TEMP_FAILURE_RETRY(recv(channel_, buffer.data(), buffer.size(), MSG_PEEK));
    if (got <= 0) return false;
    const size_t length = std::min<size_t>(std::string_view(buffer.data(), got).find('\n'), got - 1) + 1;
    read(buffer.data(), length);
    line.append(buffer.data(), length);
  }
  line.pop_back();
  return true;
}

std::string Subprocess::read_to_end(size_t limit) const {
  shutdown(channel_, SHUT_WR);
  std::string text;
  std::array<char, 1 << 14> buffer{};
  for (ssize_t got = 0; (got = TEMP_FAILURE_RETRY(recv(channel_, buffer.data(), buffer.size(), 0))) > 0;) {
    text.append(buffer.data(), got);
    text.erase(0, text.size() - std::min(text.size(), limit));
  }
  return text;
}

int Subprocess::wait() {
  if (process_ > 0) TEMP_FAILURE_RETRY(waitpid(process_, &status_, 0));
  process_ = -1;
  return WIFSIGNALED(status_) ? 128 + WTERMSIG(status_) : WEXITSTATUS(status_);
}

std::string Subprocess::last_error_line() const {
  constexpr off_t kTail = 1000;
  std::string tail(kTail, '\0');
  const off_t start = std::max<off_t>(lseek(errors_, 0, SEEK_END) - kTail, 0);
  tail.resize(std::max<ssize_t>(pread(errors_, tail.data(), tail.size(), start), 0));
  return std::string(last_line(tail));
}

std::string_view last_line(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  text.remove_prefix(text.find_last_of("\r\n") + 1);
  return text.substr(std::min(text.find_first_not_of(kSpace), text.size()));
}

}  // namespace mpconvert
