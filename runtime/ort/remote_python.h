// The Python that --runner starts, here or on another machine. It is sent the scripts in python/, and needs nothing of
// ours. Everything travels over its standard input and output.
#pragma once

#include <map>
#include <mutex>

#include "core/subprocess.h"
#include "runtime/ort/channel.h"

namespace mpconvert {

// All methods may be called from several threads at once.
class RemotePython {
 public:
  // What became of a request. `stopped`: its worker was killed from outside.
  enum class Outcome : uint8_t { busy, answered, crashed, hung, stopped };
  struct Reply {
    Outcome outcome;
    std::string bytes;  // the answer, or how the worker ended
  };
  // The name that a request knows its model by.
  static constexpr const char* kModelName = "mpconvert-model.onnx";

  // One connection serves all who hold it, so that they share its weights. Null for an empty command. An InputError
  // with the cause if the command starts no Python.
  static std::shared_ptr<RemotePython> shared(const std::string& command);
  explicit RemotePython(std::string command);
  RemotePython(const RemotePython&) = delete;
  RemotePython& operator=(const RemotePython&) = delete;
  ~RemotePython();

  // Hands an OrtRequest to the worker process of this key, which is started if need be, and ended by an empty request
  // or any outcome but an answer. The files of the model at `path`, if any, are there meanwhile. A SystemError if the
  // connection is lost, now or earlier.
  Reply ask(uint64_t worker, std::string_view request, double seconds, const std::string& path = "");

 private:
  struct Extent {
    uint64_t offset, length;
  };
  struct Shipment;

  void await_greeting();
  void transfer(void* data, size_t size, bool sends);
  Shipment pack(const std::string& path);

  std::string command_, why_lost_;
  std::mutex mutex_;
  std::unique_ptr<Subprocess> child_;
  Channel channel_;
  std::map<std::string, Extent> stored_;  // by its hash, where each piece that was sent lies in the store there
  uint64_t store_size_ = 0;
};

}  // namespace mpconvert
