// ONNX Runtime's C library, loaded at run time, with one execution provider.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace mpconvert {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct ProviderChoice {
  std::string name, plug_in;
  std::vector<std::string> options;  // KEY=VALUE
};

// All failures are InputErrors with the library's own message.
class OrtLibrary {
 public:
  OrtLibrary(const std::string& path, ProviderChoice provider, int threads, bool exact_sums);

  const OrtApi& api() const { return *api_; }
  OrtEnv* environment() const { return environment_; }
  const std::string& version() const { return version_; }
  const std::string& provider() const { return provider_.name; }
  void check(OrtStatus* status) const;
  // The first error that it has logged since the last call. A provider may say only there why it gave up.
  std::string take_complaint();
  // The defaults that users have, but for the threads, the provider and exact sums.
  Owned<OrtSessionOptions> session_options() const;

 private:
  void register_plug_in();
  void append_provider(OrtSessionOptions* options) const;

  const OrtApi* api_ = nullptr;
  uint32_t api_version_ = 0;
  OrtEnv* environment_ = nullptr;
  std::string version_;
  ProviderChoice provider_;
  std::vector<const OrtEpDevice*> devices_;  // of a plug-in
  int threads_;
  bool exact_sums_;
  std::mutex log_mutex_;
  std::string complaint_;
};

}  // namespace mpconvert
