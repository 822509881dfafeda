// A model in ONNX Runtime, or in a runner's OpenVINO.
#pragma once

#include "core/temporary_folder.h"
#include "runtime/ort/ort_process.h"
#include "runtime/runner.h"

namespace mpconvert {

struct OrtLoad {
  bool optimize = true;     // as by default
  bool is_trusted = false;  // the user's own model, which is not suspected of hanging
  bool profile = false;
  bool from_file = false;  // of a Model: load the file that it came from, not a copy
};

// The median time of one of the runtime's kernels. It names them after the nodes or values that they replace.
struct KernelTime {
  std::string name, op_type;
  double seconds;
  bool is_on_cpu;     // ONNX Runtime's CPU provider ran it
  bool gives_floats;  // rather than sizes, indices or codes
};

class OrtRunner : public Runner {
 public:
  // An UnsupportedError with the runtime's message if it can't load the model; an OrtCrash if that ended it.
  OrtRunner(std::shared_ptr<OrtProcess> process, std::string path, OrtLoad load = {});
  // Saves the model to a temporary folder, for as long as this lives.
  OrtRunner(std::shared_ptr<OrtProcess> process, const Model& model, OrtLoad load = {});
  ~OrtRunner() override;

  // An output that is neither a tensor nor a sequence of them is empty. Random operators draw as the runtime likes.
  std::vector<Datum> run(const Feed& feed, uint64_t sample = 0) const override;
  // Runs the models of one process in turn, each on its feed. For each, the seconds of every round.
  static std::vector<std::vector<double>> time(const std::vector<const OrtRunner*>& runners,
                                               const std::vector<Feed>& feeds, RoundLimits limits);
  // For a model loaded with `profile`, once: the kernels of its runs so far, in running order.
  std::vector<KernelTime> end_profile() const;
  // The first error that the runtime logged while it loaded the model all the same; empty if none.
  const std::string& complaint() const { return complaint_; }
  // The type that the runtime computes floats in, whatever the model's are; empty if it follows the model.
  const std::string& precision() const { return precision_; }
  const std::shared_ptr<OrtProcess>& process() const { return process_; }

 private:
  std::string temporary_path(const char* name);
  void open();
  void ensure_loaded() const;

  std::shared_ptr<OrtProcess> process_;
  OrtLoad load_;
  std::optional<TemporaryFolder> folder_;
  std::string path_, trace_prefix_;
  mutable std::string complaint_, precision_;
  uint64_t session_ = 0;
};

}  // namespace mpconvert
