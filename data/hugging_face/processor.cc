#include "data/hugging_face/processor.h"

#include "core/file_guard.h"
#include "core/patience.h"
#include "data/hugging_face/export_files.h"
#include "data/hugging_face/find_python.h"
#include "data/stored_array.h"

namespace mpconvert {

extern const char* const kPrepareScript;

namespace {

ProcessorMissing missing(std::string_view cause) {
  return ProcessorMissing(
      "Hugging Face's libraries prepare this data, but ", printable(cause),
      "; run `pip install 'transformers>=5,<6' jinja2 pillow`, or set MPCONVERT_PYTHON to a Python that has them");
}

DType type_of(const Json& code) {
  for (const DType dtype : {DType::fp32, DType::int64}) {
    if (code.get_ref<const std::string&>() == numpy_code(dtype)) return dtype;
  }
  throw InternalError("the processor sent an array of type ", excerpt(code));
}

}  // namespace

std::shared_ptr<Processor> Processor::shared() {
  static std::mutex mutex;
  static std::weak_ptr<Processor> running;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Processor> processor = running.lock();
  if (!processor) running = processor = std::make_shared<Processor>();
  return processor;
}

void Processor::start() {
  python_ = find_python();
  try {
    // With -c, the current folder leads the search for modules. It may be the model's, whose code must never run.
    const std::string script = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv[1])";
    child_ = std::make_unique<Subprocess>("Python", std::vector<std::string>{python_, "-c", script, kPrepareScript},
                                          Subprocess::Replies::on_output);
  } catch (const InputError& error) {
    throw missing(error.what());
  }
}

Processor::Reply Processor::ask(Json request, const Tensor& array) {
  if (array.defined()) request["array"] = {{"type", numpy_code(array.dtype())}, {"shape", array.shape()}};
  const std::lock_guard lock(mutex_);
  if (const std::string path = request.value("path", ""); !path.empty() && protected_paths_.insert(path).second) {
    protect_input(path);
    protect_export_files(path);
  }
  if (failure_) std::rethrow_exception(failure_);
  if (!child_) start();
  try {
    return exchange(request, array);
  } catch (const ChildFailed& failure) {
    failure_ = std::make_exception_ptr(missing(cat(quote(python_), " stopped with ", failure.what())));
  } catch (const SystemError&) {
    failure_ = std::current_exception();
  }
  child_.reset();
  std::rethrow_exception(failure_);
}

Processor::Reply Processor::exchange(const Json& request, const Tensor& array) {
  // The longest request, importing transformers from a cold disk and tokenizing a corpus, takes a small part of this.
  constexpr double kUsualPatience = 600;
  child_->set_timeout(command_patience(patience_without_pace(kUsualPatience)), "--command-timeout");
  child_->write(request.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n');
  if (array.defined()) child_->write({reinterpret_cast<const char*>(array.bytes()), array.byte_size()});
  // Whatever Python's start-up files print comes first.
  constexpr std::string_view kMark = "mpconvert:";
  std::string line;
  while (!line.starts_with(kMark)) line = child_->read_line();
  Reply reply{parse_json_text(std::string_view(line).substr(kMark.size()))};
  if (reply.facts.contains("missing"))
    throw missing(cat(quote(python_), " says: ", reply.facts["missing"].get<std::string>()));
  if (reply.facts.contains("error")) throw InputError(printable(reply.facts["error"].get<std::string>()));
  for (const Json& sample : reply.facts["samples"]) {
    Feed& feed = reply.samples.emplace_back();
    for (const Json& entry : sample) {
      Tensor& tensor = feed[entry["name"].get<std::string>()] =
          Tensor(type_of(entry["type"]), entry["shape"].get<Shape>());
      child_->read(tensor.mutable_bytes(), tensor.byte_size());
    }
  }
  return reply;
}

}  // namespace mpconvert
