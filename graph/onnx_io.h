// Reading and writing ONNX files.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace mpconvert {

// Weights are mapped, not read. An InputError that names the file and the cause if it is not a sound model.
Model load_model(const std::string& path);
// From ONNX's text syntax, with types inferred. A bare graph, with no <ir_version…> header, gets opset 17.
Model parse_model(std::string_view text);

// SHA-256 of the model's file. With external data: of the hexadecimal hashes of all its files, sorted and joined.
std::string hash_model_files(const Model& model);

enum class ExternalData : uint8_t {
  automatic,  // only past Protobuf's limit of 2 GB
  one_file,
  file_per_tensor,
};

// MODEL.HASH.data never replaces data that another model needs. MODEL_data is what Hugging Face's libraries fetch.
enum class DataNames : uint8_t { by_contents, numbered };

// A model written to temporary files. Nothing is replaced before commit().
class StagedModel {
 public:
  StagedModel(const Model& model, const std::string& path, ExternalData external = ExternalData::automatic,
              DataNames names = DataNames::by_contents);
  ~StagedModel();
  void commit();

  uint64_t byte_size() const;         // external data included
  const std::string& sha256() const;  // as hash_model_files() will give it

 private:
  struct Files;
  std::unique_ptr<Files> files_;
};

void save_model(const Model& model, const std::string& path, ExternalData external = ExternalData::automatic);

// A serialized TensorProto, as in ONNX's test_data_set_N folders.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};
NamedTensor load_tensor_file(const std::string& path);

}  // namespace mpconvert
