// One model in ONNX Runtime, with tensors going in and out.
#pragma once

#include <set>

#include "kernels/datum.h"
#include "runtime/ort/child/library.h"

namespace mpconvert {

class LoadedModel {
 public:
  // With a `trace_prefix`, runs are profiled until end_profile().
  LoadedModel(const OrtLibrary& library, const std::string& path, bool optimize, const std::string& trace_prefix);

  // The library's views of a feed, without the inputs that the model lacks.
  struct Inputs {
    Feed feed;
    std::vector<const char*> names;
    std::vector<OrtValue*> values;
    std::vector<Owned<OrtValue>> owned;
  };
  Inputs bind(Feed feed) const;
  std::vector<Owned<OrtValue>> run(const Inputs& inputs) const;
  // Empty for a map, a sequence of maps, or an optional with no value.
  Datum to_datum(Owned<OrtValue> value) const;
  // Returns the path of the trace.
  std::string end_profile() const;

 private:
  std::string take_text(char* text) const;

  const OrtLibrary& library_;
  const OrtApi& api_;
  OrtAllocator* allocator_ = nullptr;
  Owned<OrtSession> session_;
  std::set<std::string> inputs_;
  std::vector<std::string> outputs_;
};

}  // namespace mpconvert
