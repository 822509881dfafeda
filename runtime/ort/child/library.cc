#include "runtime/ort/child/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "runtime/ort/provider_names.h"

namespace mpconvert {
namespace {

// GetApi(n) is the table of release 1.n. These are the first with all that is called here, and with plug-ins.
constexpr uint32_t kOldestApi = 14, kFirstApiWithPlugIns = 22;

}  // namespace

OrtLibrary::OrtLibrary(const std::string& path, ProviderChoice provider, int threads, bool exact_sums)
    : provider_(std::move(provider)), threads_(threads), exact_sums_(exact_sums) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw InputError(dlerror());
  const auto entry = reinterpret_cast<const OrtApiBase* (*)()>(dlsym(library, "OrtGetApiBase"));
  if (!entry) throw InputError("it has no OrtGetApiBase, so it is not ONNX Runtime's C library");
  version_ = entry()->GetVersionString();
  for (api_version_ = ORT_API_VERSION; api_version_ >= kOldestApi; --api_version_) {
    if ((api_ = entry()->GetApi(api_version_))) break;
  }
  if (!api_) throw InputError("it is release ", version_, ", and the oldest that works is 1.", kOldestApi);
  const auto log = [](void* self, OrtLoggingLevel level, const char* /*category*/, const char* /*id*/,
                      const char* /*place*/, const char* message) {
    auto& own = *static_cast<OrtLibrary*>(self);
    const std::lock_guard lock(own.log_mutex_);
    if (level >= ORT_LOGGING_LEVEL_ERROR && own.complaint_.empty()) own.complaint_ = message;
  };
  check(api_->CreateEnvWithCustomLogger(log, this, ORT_LOGGING_LEVEL_ERROR, "mpconvert", &environment_));
  check(api_->DisableTelemetryEvents(environment_));
  try {
    if (!provider_.plug_in.empty()) register_plug_in();
    session_options();
  } catch (const InputError& error) {
    throw InputError("release ", version_, " can't use the provider ", quote(provider_.name), ": ", error.what());
  }
}

void OrtLibrary::check(OrtStatus* status) const {
  const Owned<OrtStatus> owned(status, api_->ReleaseStatus);
  if (status) throw InputError(api_->GetErrorMessage(status));
}

std::string OrtLibrary::take_complaint() {
  const std::lock_guard lock(log_mutex_);
  return std::exchange(complaint_, {});
}

void OrtLibrary::register_plug_in() {
  if (api_version_ < kFirstApiWithPlugIns) throw InputError("plug-ins need release 1.", kFirstApiWithPlugIns);
  const std::string full_name = provider_.name + (provider_.name.ends_with("Provider") ? "" : "ExecutionProvider");
  check(api_->RegisterExecutionProviderLibrary(environment_, full_name.c_str(), provider_.plug_in.c_str()));
  const OrtEpDevice* const* all = nullptr;
  size_t count = 0;
  check(api_->GetEpDevices(environment_, &all, &count));
  std::vector<std::string> others;
  for (size_t index = 0; index < count; ++index) {
    const std::string name = others.emplace_back(api_->EpDevice_EpName(all[index]));
    if (short_name(name) == short_name(provider_.name)) devices_.push_back(all[index]);
  }
  if (devices_.empty()) throw InputError("it has no device here; those that have one are ", join(others));
}

void OrtLibrary::append_provider(OrtSessionOptions* options) const {
  std::vector<std::string> pairs = provider_.options;
  std::vector<const char*> keys, values;
  for (std::string& pair : pairs) {
    const size_t sign = pair.find('=');
    if (sign == std::string::npos) throw InputError("its option ", quote(pair), " is not KEY=VALUE");
    pair[sign] = '\0';
    keys.push_back(pair.data());
    values.push_back(pair.data() + sign + 1);
  }
  const auto append_configured = [&]<class Settings>(Settings* settings, auto create, auto update, auto append,
                                                     auto release) {
    check(create(&settings));
    const Owned<Settings> owned(settings, release);
    check(update(settings, keys.data(), values.data(), keys.size()));
    check(append(options, settings));
  };
  if (!devices_.empty()) {
    check(api_->SessionOptionsAppendExecutionProvider_V2(options, environment_, devices_.data(), devices_.size(),
                                                         keys.data(), values.data(), keys.size()));
  } else if (provider_.name == "CUDA") {
    append_configured(static_cast<OrtCUDAProviderOptionsV2*>(nullptr), api_->CreateCUDAProviderOptions,
                      api_->UpdateCUDAProviderOptions, api_->SessionOptionsAppendExecutionProvider_CUDA_V2,
                      api_->ReleaseCUDAProviderOptions);
  } else if (provider_.name == "TensorRT") {
    append_configured(static_cast<OrtTensorRTProviderOptionsV2*>(nullptr), api_->CreateTensorRTProviderOptions,
                      api_->UpdateTensorRTProviderOptions, api_->SessionOptionsAppendExecutionProvider_TensorRT_V2,
                      api_->ReleaseTensorRTProviderOptions);
  } else if (provider_.name != "CPU") {
    check(api_->SessionOptionsAppendExecutionProvider(options, provider_.name.c_str(), keys.data(), values.data(),
                                                      keys.size()));
  } else if (!keys.empty()) {
    throw InputError("it takes no options");
  }
}

Owned<OrtSessionOptions> OrtLibrary::session_options() const {
  OrtSessionOptions* options = nullptr;
  check(api_->CreateSessionOptions(&options));
  Owned<OrtSessionOptions> owned(options, api_->ReleaseSessionOptions);
  check(api_->SetIntraOpNumThreads(options, threads_));
  // Otherwise an idle session's threads spin, and take the cores of the one that is being timed.
  check(api_->AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  // Where its kernels would saturate, the runtime then makes the weights unsigned. Elsewhere this changes nothing.
  if (exact_sums_) check(api_->AddSessionConfigEntry(options, "session.x64quantprecision", "1"));
  append_provider(options);
  return owned;
}

}  // namespace mpconvert
