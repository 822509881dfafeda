// Reading ONNX files. Protobuf parses the model without its large weights, which stay in the mapped file.
#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/error.h"
#include "core/file_kind.h"
#include "core/hash.h"
#include "core/mapped_file.h"
#include "graph/model_files.h"
#include "graph/onnx_io.h"
#include "graph/proto.h"
#include "graph/schema.h"
#include "graph/wire.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;
using FilePtr = std::shared_ptr<const MappedFile>;

// No file has this name, so it can mark data that lies in the model's own file.
const std::string kOwnFile("\0", 1);

// Turns a large tensor's data into an external reference to where it lies. Packed float_data has raw_data's bytes.
wire::Rope point_at_data(std::string_view tensor, const MappedFile& file) {
  std::vector<wire::Field> data_fields;
  for (std::string_view rest = tensor; tensor.size() > kSmallTensorBytes && !rest.empty() && data_fields.size() < 2;) {
    const wire::Field field = wire::take_field(rest);
    if (field.number == wire::kRawDataField || field.number == wire::kFloatDataField) data_fields.push_back(field);
  }
  wire::Rope out;
  if (data_fields.size() != 1 || data_fields[0].payload.size() <= kSmallTensorBytes) {
    out.append(tensor);
    return out;
  }
  const wire::Field& data = data_fields[0];
  const size_t before = data.whole.data() - tensor.data();
  onnx::TensorProto reference;
  set_external_entry(reference, "location", kOwnFile);
  set_external_entry(reference, "offset", cat(data.payload.data() - file.bytes().data()));
  set_external_entry(reference, "length", cat(data.payload.size()));
  out.append(tensor.substr(0, before));
  out.append(tensor.substr(before + data.whole.size()));
  out.append(std::string_view(reference.SerializeAsString()));
  return out;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

class DataFiles {
 public:
  explicit DataFiles(const FilePtr& model) : files_{model}, by_location_{{kOwnFile, model}} {}

  Weight read(const onnx::TensorProto& tensor, DType dtype, const Shape& shape) {
    const FilePtr& file = open(external_entry(tensor, "location"));
    const uint64_t needed = storage_bytes(dtype, element_count(shape)), available = file->bytes().size();
    const uint64_t offset = number(tensor, "offset", 0), length = number(tensor, "length", needed);
    if (length != needed) throw InputError(dtype, shape, " needs ", needed, " bytes, but has ", length);
    if (offset > available || length > available - offset) {
      const std::string mistake = mistaken_file(file->bytes());
      throw InputError("its data lies past the end of ", quote(file->path()), ": ",
                       mistake.empty() ? "that file is cut off or another model's; copy it again" : mistake);
    }
    return Weight::mapped(dtype, shape, file, offset);
  }
  const std::vector<FilePtr>& files() const { return files_; }

 private:
  static uint64_t number(const onnx::TensorProto& tensor, std::string_view key, uint64_t fallback) {
    const std::string text = external_entry(tensor, key);
    const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), fallback);
    if (!text.empty() && (fault != std::errc() || *end)) throw InputError("its ", key, " is ", quote(text));
    return fallback;
  }

  const FilePtr& open(const std::string& location) {
    FilePtr& file = by_location_[location];
    if (file) return file;
    std::error_code ignored;
    const fs::path model = fs::absolute(files_[0]->path()), path = data_file_path(model, location);
    // Hugging Face's cache links a model and its data to files in one other folder, so that folder is allowed too.
    const fs::path real = fs::weakly_canonical(path, ignored);
    const fs::path real_folder = fs::canonical(model, ignored).parent_path();
    const fs::path folder = path == model.parent_path() / location ? model.parent_path() : real_folder;
    const bool inside = is_inside(real, fs::canonical(folder, ignored)) || real.parent_path() == real_folder;
    if (location.empty() || location.find('\0') != std::string::npos || !inside) {
      throw InputError("its data file ", quote(location),
                       " is outside the model's folder; put the file itself beside the model");
    }
    if (!fs::exists(path, ignored)) {
      throw InputError("its data file ", quote(location), " is missing; it must lie beside the model");
    }
    file = files_.emplace_back(MappedFile::open(path));
    return file;
  }

  std::vector<FilePtr> files_;
  std::map<std::string, FilePtr> by_location_;
};

// Before the graph is read, whose faults may only follow from this one.
void check_opset(const onnx::ModelProto& model) {
  if (model.opset_import().empty())
    throw InputError("it names no opset, so it is cut off or damaged; export or download it again");
  for (const auto& opset : model.opset_import()) {
    if (!opset.domain().empty() && opset.domain() != "ai.onnx") continue;
    if (opset.version() > kNewestOpset) {
      throw InputError("its opset, ", opset.version(), ", is newer than this release knows; export it with ",
                       kNewestOpset, " or less");
    }
    if (opset.version() < kOldestOpset) {
      throw InputError("its opset, ", opset.version(), ", is too old; export it with ", kOldestOpset, " or more");
    }
  }
}

Model read_file(const FilePtr& file) {
  std::string skeleton;
  wire::rewrite_tensors(file->bytes(), [&](std::string_view tensor) {
    return point_at_data(tensor, *file);
  }).stream([&](std::string_view bytes) { skeleton += bytes; });
  file->release(0, file->bytes().size());
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  if (!proto.ParseFromString(skeleton) || !proto.has_graph())
    throw InputError("it is not an ONNX model, or is damaged; export or download it again");
  check_opset(proto);

  DataFiles data(file);
  Model model = read_model(proto, [&](const auto&... tensor) { return data.read(tensor...); });
  model.files = data.files();
  return model;
}

}  // namespace

Model load_model(const std::string& path) {
  const FilePtr file = MappedFile::open(path);
  try {
    return read_file(file);
  } catch (const InputError& error) {
    const std::string mistake = mistaken_file(file->bytes());
    throw InputError("can't load ", quote(path), ": ",
                     mistake.empty() ? error.what() : "it is not an ONNX model: " + mistake);
  }
}

std::string combine_hashes(std::vector<std::string> hashes) {
  if (hashes.size() == 1) return hashes[0];
  std::sort(hashes.begin(), hashes.end());
  Sha256 hash;
  hash.update(join(hashes, ""));
  return hash.finish();
}

std::string hash_model_files(const Model& model) {
  std::vector<std::string> hashes;
  for (const FilePtr& file : model.files) {
    Sha256 hash;
    hash.update(*file);
    hashes.push_back(hash.finish());
  }
  return combine_hashes(std::move(hashes));
}

NamedTensor load_tensor_file(const std::string& path) {
  const FilePtr file = MappedFile::open(path);
  try {
    onnx::TensorProto proto;
    if (!proto.ParseFromString(file->bytes())) throw InputError("it is not an ONNX tensor");
    DataFiles data(file);
    return {proto.name(), read_weight(proto, [&](const auto&... tensor) { return data.read(tensor...); }).load()};
  } catch (const InputError& error) {
    throw InputError("can't load ", quote(path), ": ", error.what());
  }
}

}  // namespace mpconvert
