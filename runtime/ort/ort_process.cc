#include "runtime/ort/ort_process.h"

#include <dlfcn.h>

#include <filesystem>
#include <utility>

#include "core/log.h"
#include "core/parallel.h"
#include "core/patience.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// The original also bears the runtime's cold start, which a timeout that suits its runs does not allow for.
constexpr double kLeastTrustedPatience = 5;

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

void OrtProcess::start() {
  const std::string program = find_child_folder() / "mpconvert-ort";
  try {
    child_ = std::make_unique<Subprocess>("ONNX Runtime", std::vector{program}, Subprocess::Replies::on_input);
    const size_t sign = settings_.provider.find('=');
    const std::string plug_in =
        sign == std::string::npos ? "" : absolute_if_present(settings_.provider.substr(sign + 1));
    ask(
        true,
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

void OrtProcess::stop() {
  child_.reset();
  loaded_.clear();
}

double OrtProcess::patience(bool is_trusted) const {
  if (!is_trusted) return settings_.timeout.value_or(patience_at_pace(slowest_));
  return settings_.timeout ? std::max(*settings_.timeout, kLeastTrustedPatience) : patience_without_pace();
}

double OrtProcess::ask_within(double seconds, Step send, Step receive) {
  const std::lock_guard lock(mutex_);
  if (!child_) start();
  const double begin = now_seconds();
  child_->set_timeout(seconds, "--runtime-timeout");
  Channel channel([&](void* data, size_t size, bool sends) {
    sends ? child_->write({static_cast<const char*>(data), size}) : child_->read(data, size);
  });
  std::string refusal;
  try {
    send(channel);
    refusal = channel.receive<std::string>();
    if (refusal.empty()) receive(channel);
  } catch (const ChildHung&) {
    stop();
    throw OrtCrash("it hung: there was no answer in ", seconds, " s (see --runtime-timeout)");
  } catch (const ChildFailed& failure) {
    stop();
    throw OrtCrash("it crashed (", failure.what(), ')');
  } catch (...) {
    stop();  // the two ends are out of step
    throw;
  }
  if (!refusal.empty()) throw InputError(printable(refusal));
  return now_seconds() - begin;
}

void OrtProcess::ask(bool is_trusted, Step send, Step receive) {
  const std::lock_guard lock(mutex_);
  const double seconds = ask_within(patience(is_trusted), send, receive);
  if (is_trusted) slowest_ = std::max(slowest_, seconds);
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
