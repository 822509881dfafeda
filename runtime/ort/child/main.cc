// mpconvert-ort: holds ONNX Runtime for mpconvert, so that a crash or a hang there ends only this process.
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>

#include "core/log.h"
#include "core/mapped_file.h"
#include "runtime/ort/channel.h"
#include "runtime/ort/child/session.h"

namespace mpconvert {
namespace {

// Standard input is the socket to mpconvert. Its end is ours.
void transfer_or_exit(void* data, size_t size, bool sends) {
  for (auto* at = static_cast<char*>(data); size > 0;) {
    const ssize_t moved =
        TEMP_FAILURE_RETRY(sends ? send(STDIN_FILENO, at, size, MSG_NOSIGNAL) : recv(STDIN_FILENO, at, size, 0));
    if (moved <= 0) _exit(0);
    at += moved;
    size -= moved;
  }
}

std::string name_of_cpu() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return {};
}

// Each handler reads its whole request before it can fail, so that the two ends stay in step.
class Server {
 public:
  void serve() {
    try {
      switch (channel_.receive<OrtRequest>()) {
        case OrtRequest::start:
          return start();
        case OrtRequest::load:
          return load();
        case OrtRequest::run:
          return run();
        case OrtRequest::time:
          return time();
        case OrtRequest::profile:
          return answer(MappedFile::peek(sessions_.at(channel_.receive<uint64_t>()).end_profile())->bytes());
        case OrtRequest::close:
          return answer(sessions_.erase(channel_.receive<uint64_t>()));
      }
    } catch (const std::exception& error) {
      channel_.send(std::string(*error.what() ? error.what() : "it gave no reason"));
    }
  }

 private:
  template <class... Results>
  void answer(const Results&... results) {
    channel_.send(std::string(), results...);
  }
  std::string text() { return channel_.receive<std::string>(); }

  void start() {
    const std::string path = text();
    const ProviderChoice provider{text(), text(), channel_.receive<std::vector<std::string>>()};
    const auto threads = channel_.receive<int>();
    library_.emplace(path, provider, threads, channel_.receive<bool>());
    utsname system{};
    uname(&system);
    answer(path, library_->version(), library_->provider(), std::string(system.machine), name_of_cpu(),
           int64_t{threads});
  }

  void load() {
    const auto id = channel_.receive<uint64_t>();
    const std::string path = text();
    const bool optimize = channel_.receive<bool>();
    const std::string trace_prefix = text();
    channel_.receive<bool>();  // a trusted model is loaded like any other
    library_->take_complaint();
    sessions_.try_emplace(id, *library_, path, optimize, trace_prefix);
    answer(library_->take_complaint(), std::string());
  }

  void run() {
    const LoadedModel& model = sessions_.at(channel_.receive<uint64_t>());
    const LoadedModel::Inputs inputs = model.bind(channel_.receive<Feed>());
    std::vector<Datum> outputs;
    for (Owned<OrtValue>& output : model.run(inputs)) outputs.push_back(model.to_datum(std::move(output)));
    answer(outputs);
  }

  void time() {
    const auto ids = channel_.receive<std::vector<uint64_t>>();
    const auto feeds = channel_.receive<std::vector<Feed>>();
    const auto limits = channel_.receive<RoundLimits>();
    std::vector<LoadedModel::Inputs> inputs;
    for (size_t at = 0; at < ids.size(); ++at) inputs.push_back(sessions_.at(ids[at]).bind(feeds[at]));
    std::vector<std::vector<double>> seconds(ids.size());
    const double end = now_seconds() + limits.seconds;
    for (size_t round = 0; round < limits.least || (round < limits.most && now_seconds() < end); ++round) {
      for (size_t at = 0; at < ids.size(); ++at) {
        const double begin = now_seconds();
        sessions_.at(ids[at]).run(inputs[at]);
        seconds[at].push_back(now_seconds() - begin);
      }
    }
    answer(seconds);
  }

  Channel channel_{transfer_or_exit};
  std::optional<OrtLibrary> library_;
  std::map<uint64_t, LoadedModel> sessions_;
};

}  // namespace
}  // namespace mpconvert

int main() {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  mpconvert::Server server;
  while (true) server.serve();
}
