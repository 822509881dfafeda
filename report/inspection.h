// What a model is, and what in it puts a conversion at risk.
#pragma once

#include "graph/graph.h"

namespace mpconvert {

struct Inspection {
  struct Port {
    std::string name;
    ValueType type;
    std::string role, why;  // of an output
  };
  // A constant with a value that fp16 turns into infinity, or with none that reaches its normal range.
  struct RiskyConstant {
    std::string name, reader;
    double max_magnitude;
    bool too_large;
  };

  std::string path;
  uint64_t file_bytes = 0;  // external data included
  int64_t ir_version = 0;
  std::map<std::string, int64_t> opsets;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<Port> inputs, outputs;
  std::vector<std::pair<std::string, uint64_t>> operators;  // the most frequent first
  uint64_t node_count = 0, parameter_count = 0, weight_bytes = 0;
  std::map<DType, uint64_t> weight_bytes_by_type;
  std::optional<int64_t> multiply_adds;     // for one sample; absent if neither shapes nor a run tell
  std::map<std::string, Shape> counted_at;  // the input shapes, if it took a run to count them
  std::vector<RiskyConstant> risky_constants;
  std::vector<std::string> unsupported;  // what keeps it from being run
};

std::string inspection_text(const Inspection& inspection);
std::string inspection_json(const Inspection& inspection);

}  // namespace mpconvert
