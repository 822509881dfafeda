#include "runtime/ort_operator.h"

#include <algorithm>

#include "core/hash.h"
#include "graph/clone.h"
#include "graph/edit.h"
#include "graph/schema.h"
#include "kernels/operand.h"
#include "runtime/constants.h"
#include "runtime/ort/ort_runner.h"

namespace mpconvert {
namespace {

using Session = std::shared_ptr<const OrtRunner>;

DType widened(DType dtype) { return is_half(dtype) ? DType::fp32 : dtype; }

// The graphs of a search hold the same node again and again.
Session shared_session(std::optional<uint64_t> key, FunctionRef<Session()> load) {
  static std::mutex mutex;
  static std::map<uint64_t, std::weak_ptr<const OrtRunner>> sessions;
  if (!key) return load();
  const std::lock_guard lock(mutex);
  Session session = sessions[*key].lock();
  if (!session) sessions[*key] = session = load();
  return session;
}

class OrtOperator {
 public:
  OrtOperator(const Node& node, const std::map<std::string, int64_t>& opsets) : node_(node), read_(node.inputs()) {
    for (Value* value : captured_values(node)) read_.push_back(value);
    for (Value* value : distinct_arguments(node)) {
      if (!value->constant) arguments_.push_back(value);
    }
    for (const auto& [domain, opset] : opsets) {
      if (domain.empty() || domain == node.domain || !node.subgraphs().empty()) opsets_[domain] = opset;
    }
    opsets_.emplace(node.domain, 1);
    // The library may not know the model's opset, and still know this version of the operator.
    if (node.domain.empty() && node.subgraphs().empty()) {
      const OperatorSignature* signature = find_signature("", node.op_type, opsets_[""]);
      if (signature && signature->is_standard) opsets_[""] = std::max(signature->since_version, kOldestRunOpset);
    }
  }

  void probe() {
    std::vector<DType> dtypes;
    bool is_guess = false;
    for (const Value* value : arguments_) {
      const bool is_unknown = value->type.kind == ValueType::Kind::unknown;
      if (!is_unknown && value->type.kind != ValueType::Kind::tensor)
        throw UnsupportedError("ONNX Runtime can be handed only tensors");
      is_guess |= value->dtype() == DType::undefined;
      dtypes.push_back(value->dtype() == DType::undefined ? DType::fp32 : widened(value->dtype()));
    }
    // The library here is the nearer, and a runner's may be newer.
    std::string refusal;
    for (const bool in_runner : {false, true}) {
      if (process_ = shared_ort_process(in_runner); !process_) break;
      try {
        session(dtypes);
        return;
      } catch (const UnsupportedError& error) {
        if (is_guess && std::string_view(error.what()).find("registered") == std::string_view::npos) return;
        refusal = cat(process_->identity().title(), " can't run it either (", error.what(), ')');
      }
    }
    throw UnsupportedError(refusal);
  }

  void run(Call& call) {
    Feed feed;
    std::vector<DType> dtypes;
    for (const Value* value : arguments_) {
      const Tensor tensor = dense(operand(call, std::ranges::find(read_, value) - read_.begin()));
      dtypes.push_back(tensor.dtype());
      feed[value->name] = tensor;
    }
    std::vector<Datum> results = session(dtypes)->run(feed);
    for (size_t index = 0, next = 0; index < call.outputs.size(); ++index) {
      if (node_.output(index)) call.outputs[index] = std::move(results.at(next++));
    }
  }

 private:
  Session session(const std::vector<DType>& dtypes) {
    const std::lock_guard lock(mutex_);
    Session& known = sessions_[dtypes];
    if (!known) known = shared_session(key(dtypes), [&] { return load(dtypes); });
    return known;
  }

  Session load(const std::vector<DType>& dtypes) const {
    const Model model = isolate_node(node_, arguments_, opsets_);
    for (size_t i = 0; i < dtypes.size(); ++i) model.graph->inputs()[i]->type = {ValueType::Kind::tensor, dtypes[i]};
    for (Value* value : model.graph->constants())
      value->set_constant(value->constant->converted(widened(value->dtype())));
    for (Value* output : model.graph->outputs()) {
      output->type = {};
      output->extras.clear();
    }
    return std::make_shared<OrtRunner>(process_, model, OrtLoad{.optimize = false, .is_trusted = true});
  }

  std::optional<uint64_t> key(const std::vector<DType>& dtypes) const {
    std::optional<uint64_t> key = mix(mix(reinterpret_cast<uintptr_t>(process_.get()), node_.domain), node_.op_type);
    for (const auto& [domain, opset] : opsets_) key = mix(*key, opset);
    for (const DType dtype : dtypes) key = mix(*key, static_cast<uint64_t>(dtype));
    for (const Value* value : read_)
      key = !value ? mix(*key, 0) : value->constant ? mix(*key, value->constant->id()) : mix(*key, value->name);
    for (const Value* value : node_.outputs()) key = mix(*key, value != nullptr);
    return mix_attributes(*key, node_);
  }

  const Node& node_;
  std::vector<Value*> read_, arguments_;  // the kernel's inputs, and those of them that are fed, each once
  std::map<std::string, int64_t> opsets_;
  std::shared_ptr<OrtProcess> process_;
  std::mutex mutex_;
  std::map<std::vector<DType>, Session> sessions_;
};

}  // namespace

Kernel ort_operator(const Node& node, const std::map<std::string, int64_t>& opsets) {
  const auto runner = std::make_shared<OrtOperator>(node, opsets);
  runner->probe();
  return [runner](Call& call) { runner->run(call); };
}

}  // namespace mpconvert
