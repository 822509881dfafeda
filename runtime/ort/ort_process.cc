#include "runtime/ort/ort_process.h"

#include <dlfcn.h>

#include <filesystem>
#include <utility>

#include "core/log.h"
#include "core/parallel.h"
#include "core/patience.h"
#include "runtime/ort/provider_names.h"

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
  std::string library = "auto", runner;
  std::weak_ptr<OrtProcess> here, in_runner;
} shared;

}  // namespace

OrtProcess::OrtProcess(OrtSettings settings, int threads)
    : settings_(std::move(settings)),
      threads_(threads),
      library_(settings_.library),
      runner_(RemotePython::shared(settings_.runner)) {
  if (!runner_) {
    const bool is_bundled = library_ == "auto" || library_ == "bundled";
    library_ = is_bundled ? (find_child_folder() / "libonnxruntime.so").string() : absolute_if_present(library_);
    if (is_bundled && !fs::exists(library_)) throw UnsupportedError("this installation has no ONNX Runtime");
  }
  identity_.name = settings_.library == "openvino" ? "OpenVINO" : "ONNX Runtime";
  start();
}

void OrtProcess::start() {
  const std::string program = runner_ ? "" : find_child_folder() / "mpconvert-ort";
  const size_t sign = settings_.provider.find('=');
  std::string plug_in = sign == std::string::npos ? "" : settings_.provider.substr(sign + 1);
  try {
    if (!runner_) {
      child_ = std::make_unique<Subprocess>("ONNX Runtime", std::vector{program}, Subprocess::Replies::on_input);
      plug_in = absolute_if_present(plug_in);
    }
    is_started_ = true;
    // Importing a runtime on a board can take longer than any run, and says nothing of their pace.
    ask_within(
        runner_ ? patience_without_pace() : patience(true),
        [&](Channel& to) {
          to.send(OrtRequest::start, library_, usual_spelling(settings_.provider.substr(0, sign)), plug_in,
                  settings_.provider_options, threads_, settings_.exact_sums);
        },
        [&](Channel& from) {
          for (std::string* text :
               {&identity_.library, &identity_.version, &identity_.provider, &identity_.architecture, &identity_.cpu})
            *text = printable(from.receive<std::string>());
          identity_.threads = static_cast<int>(from.receive<int64_t>());
        });
  } catch (const InputError& refusal) {
    stop();
    if (runner_)
      throw InputError("can't use ", identity_.name, " through --runner ", quote(settings_.runner), ": ",
                       refusal.what());
    throw InputError("can't use ", quote(library_), " as ONNX Runtime: ", refusal.what());
  }
}

void OrtProcess::stop() noexcept {
  child_.reset();
  loaded_.clear();
  try {
    if (std::exchange(is_started_, false) && runner_) runner_->ask(reinterpret_cast<uintptr_t>(this), "", 0);
  } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): the next request, if any, says that it is lost
  }
}

double OrtProcess::patience(bool is_trusted) const {
  if (!is_trusted) return settings_.timeout.value_or(patience_at_pace(slowest_));
  return settings_.timeout ? std::max(*settings_.timeout, kLeastTrustedPatience) : patience_without_pace();
}

std::string OrtProcess::ask_child(double seconds, Step send, Step receive) {
  child_->set_timeout(seconds, "--runtime-timeout");
  Channel channel([&](void* data, size_t size, bool sends) {
    sends ? child_->write({static_cast<const char*>(data), size}) : child_->read(data, size);
  });
  send(channel);
  std::string refusal = channel.receive<std::string>();
  if (refusal.empty()) receive(channel);
  return refusal;
}

std::string OrtProcess::ask_runner(double seconds, Step send, Step receive, const std::string& path) {
  std::string request;
  std::string_view answer;
  Channel channel([&](void* data, size_t size, bool sends) {
    if (sends) return void(request.append(static_cast<const char*>(data), size));
    if (size > answer.size()) throw SystemError("the runner's answer is cut off");
    answer.remove_prefix(answer.copy(static_cast<char*>(data), size));
  });
  send(channel);
  const RemotePython::Reply reply = runner_->ask(reinterpret_cast<uintptr_t>(this), request, seconds, path);
  if (reply.outcome == RemotePython::Outcome::hung) throw ChildHung("it hung");
  if (reply.outcome == RemotePython::Outcome::crashed) throw ChildFailed(printable(reply.bytes));
  if (reply.outcome == RemotePython::Outcome::stopped) {
    throw SystemError("the runner's ", identity_.name, " was stopped from outside (", printable(reply.bytes),
                      "); that machine may be out of memory");
  }
  answer = reply.bytes;
  std::string refusal = channel.receive<std::string>();
  if (refusal.empty()) receive(channel);
  return refusal;
}

double OrtProcess::ask_within(double seconds, Step send, Step receive, const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (!is_started_) start();
  const double begin = now_seconds();
  std::string refusal;
  try {
    refusal = runner_ ? ask_runner(seconds, send, receive, path) : ask_child(seconds, send, receive);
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

void OrtProcess::ask(bool is_trusted, Step send, Step receive, const std::string& path) {
  const std::lock_guard lock(mutex_);
  const double seconds = ask_within(patience(is_trusted), send, receive, path);
  if (is_trusted) slowest_ = std::max(slowest_, seconds);
}

std::shared_ptr<OrtProcess> shared_ort_process(bool in_runner) {
  const std::lock_guard lock(shared.mutex);
  if (shared.library == "none") throw UnsupportedError("--runtime none was given");
  if (in_runner && shared.runner.empty()) return nullptr;
  std::weak_ptr<OrtProcess>& known = in_runner ? shared.in_runner : shared.here;
  std::shared_ptr<OrtProcess> process = known.lock();
  if (!process) {
    known = process = std::make_shared<OrtProcess>(
        OrtSettings{.library = shared.library, .exact_sums = true, .runner = in_runner ? shared.runner : ""},
        in_runner ? 0 : thread_count());
  }
  return process;
}

void set_shared_ort(const OrtSettings& settings) {
  const std::lock_guard lock(shared.mutex);
  // OpenVINO can't run a node whose inputs' ranks are unknown.
  const bool is_openvino = settings.library == "openvino";
  const std::string library = is_openvino ? "auto" : settings.library, runner = is_openvino ? "" : settings.runner;
  if (std::exchange(shared.library, library) != library) shared.here.reset();
  if (std::exchange(shared.runner, runner) != runner) shared.in_runner.reset();
}

}  // namespace mpconvert
