#include "runtime/ort/ort_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <utility>

#include "core/log.h"
#include "core/parallel.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// A converted model counts as hung after this many seconds plus this many times the slowest request so far. The
// runtime's slowest fallback kernels take about 30 times as long as its fp32 ones.
constexpr double kLeastPatience = 30, kPatienceFactor = 100;
// For the original, whose first load may build a TensorRT engine.
constexpr double kTrustedPatience = 3600;

// In a build folder, in an installation, or beside the libraries that a caller of the C++ API has loaded from one.
fs::path find_child_folder() {
  std::error_code ignored;
  const fs::path programs = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  Dl_info library{};
  const bool is_loaded = dladdr(dlsym(RTLD_DEFAULT, "dnnl_version"), &library) != 0;
  for (const fs::path& folder : {programs, programs.parent_path() / "lib/mpconvert",
                                 fs::path(is_loaded ? library.dli_fname : "").parent_path()}) {
    if (!folder.empty() && fs::exists(folder / "ort/mpconvert-ort", ignored)) return folder / "ort";
  }
  throw UnsupportedError("this installation lacks ort/mpconvert-ort, which runs ONNX Runtime");
}

// The library looks for a relative path beside itself, and dlopen along its search path.
std::string absolute_if_present(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) ? fs::absolute(path, ignored).string() : path;
}

std::string last_words(int file) {
  constexpr off_t kLongest = 300;
  std::string text(kLongest, '\0');
  text.resize(std::max<ssize_t>(
      pread(file, text.data(), kLongest, std::max<off_t>(lseek(file, 0, SEEK_END) - kLongest, 0)), 0));
  text.erase(text.find_last_not_of(" \n") + 1);
  return printable(text.substr(text.rfind('\n') + 1));
}

struct SharedProcess {
  std::mutex mutex;
  std::string library = "auto";
  std::weak_ptr<OrtProcess> process;
} shared;

}  // namespace

OrtProcess::OrtProcess(OrtSettings settings, int threads) : settings_(std::move(settings)), threads_(threads) {
  const bool is_bundled = settings_.library == "auto" || settings_.library == "bundled";
  library_ = is_bundled ? (find_child_folder() / "libonnxruntime.so").string() : absolute_if_present(settings_.library);
  if (is_bundled && !fs::exists(library_)) throw UnsupportedError("this installation has no ONNX Runtime");
  start();
}

OrtProcess::~OrtProcess() {
  stop();
  if (log_ >= 0) close(log_);
}

void OrtProcess::start() {
  std::string program = find_child_folder() / "mpconvert-ort";
  int ends[2];
  if (log_ < 0) log_ = memfd_create("mpconvert-ort", MFD_CLOEXEC);
  if (log_ < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    throw SystemError("can't start ONNX Runtime: ", std::strerror(errno));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log_, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], kChildSocket);
  char* const arguments[] = {program.data(), nullptr};
  const int error = posix_spawn(&child_, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error != 0) child_ = -1;
  try {
    if (error != 0) throw InputError(quote(program), ": ", std::strerror(error));
    const size_t sign = settings_.provider.find('=');
    const std::string plug_in =
        sign == std::string::npos ? "" : absolute_if_present(settings_.provider.substr(sign + 1));
    ask(
        true, 1,
        [&](Channel& to) {
          to.send(OrtRequest::start, library_, settings_.provider.substr(0, sign), plug_in, settings_.provider_options,
                  threads_, settings_.exact_sums);
        },
        [&](Channel& from) { version_ = from.receive<std::string>(), provider_ = from.receive<std::string>(); });
  } catch (const InputError& refusal) {
    stop();
    throw InputError("can't use ", quote(library_), " as ONNX Runtime: ", refusal.what());
  }
}

// Returns the child's wait status.
int OrtProcess::stop() {
  int status = 0;
  if (child_ > 0 && kill(child_, SIGKILL) == 0) {
    while (waitpid(child_, &status, 0) < 0 && errno == EINTR) continue;
  }
  if (socket_ >= 0) close(socket_);
  child_ = socket_ = -1;
  loaded_.clear();
  return status;
}

void OrtProcess::ask(bool is_trusted, double runs, Step send, Step receive) {
  const std::lock_guard lock(mutex_);
  if (child_ < 0) start();
  const double begin = now_seconds();
  const double patience =
      is_trusted ? kTrustedPatience : runs * settings_.timeout.value_or(kLeastPatience + kPatienceFactor * slowest_);
  Channel channel(socket_);
  channel.deadline = begin + patience;
  try {
    send(channel);
    if (const auto refusal = channel.receive<std::string>(); !refusal.empty()) throw InputError(printable(refusal));
    receive(channel);
  } catch (const ChannelBroken& broken) {
    const int status = stop();
    if (broken.timed_out) throw OrtCrash("it hung: there was no answer in ", patience, " s (see --runtime-timeout)");
    const std::string words = last_words(log_);
    throw OrtCrash("it crashed (",
                   WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : cat("exit ", WEXITSTATUS(status)),
                   words.empty() ? ")" : "): ", words);
  }
  if (is_trusted) slowest_ = std::max(slowest_, (now_seconds() - begin) / runs);
}

std::shared_ptr<OrtProcess> shared_ort_process() {
  const std::lock_guard lock(shared.mutex);
  if (shared.library == "none") throw UnsupportedError("--runtime none was given");
  std::shared_ptr<OrtProcess> process = shared.process.lock();
  if (!process)
    shared.process = process =
        std::make_shared<OrtProcess>(OrtSettings{.library = shared.library, .exact_sums = true}, thread_count());
  return process;
}

void set_shared_ort_library(const std::string& library) {
  const std::lock_guard lock(shared.mutex);
  if (std::exchange(shared.library, library) != library) shared.process.reset();
}

}  // namespace mpconvert
