// Writing ONNX files. Protobuf serializes the model without its large weights, which are streamed into place.
#include <algorithm>
#include <filesystem>
#include <list>

#include "core/atomic_file.h"
#include "core/error.h"
#include "core/file_guard.h"
#include "core/hash.h"
#include "graph/model_files.h"
#include "graph/onnx_io.h"
#include "graph/proto.h"
#include "graph/saved_size.h"
#include "graph/wire.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kProtobufLimit = (uint64_t{1} << 31) - (1 << 20);
constexpr size_t kPageSize = 4096;

struct DataLocation {
  std::string file_name;
  uint64_t offset;
};

// The index into the weight table if the serialized tensor is a placeholder, which is then parsed into `proto`.
std::optional<size_t> parse_placeholder(std::string_view tensor, onnx::TensorProto& proto) {
  for (std::string_view rest = tensor; !rest.empty();) {
    if (wire::take_field(rest).number != wire::kExternalDataField || !proto.ParseFromString(tensor)) continue;
    const size_t index = std::stoull(external_entry(proto, "location").substr(1));
    proto.clear_external_data();
    proto.clear_data_location();
    return index;
  }
  return std::nullopt;
}

// With no `locations`, the weights go inline.
wire::Rope splice_weights(std::string_view skeleton, const WeightTable& weights,
                          const std::vector<DataLocation>& locations) {
  return wire::rewrite_tensors(skeleton, [&](std::string_view tensor) {
    wire::Rope out;
    onnx::TensorProto proto;
    const std::optional<size_t> index = parse_placeholder(tensor, proto);
    if (!index) {
      out.append(tensor);
    } else if (locations.empty()) {
      out.append(std::string_view(proto.SerializeAsString() +
                                  wire::field_header(wire::kRawDataField, weights[*index].byte_size())));
      out.append(weights[*index]);
    } else {
      set_external_entry(proto, "location", locations[*index].file_name);
      set_external_entry(proto, "offset", cat(locations[*index].offset));
      set_external_entry(proto, "length", cat(weights[*index].byte_size()));
      out.append(std::string_view(proto.SerializeAsString()));
    }
    return out;
  });
}

}  // namespace

// With data files that are named after their contents, renaming the model into place switches both at once.
struct StagedModel::Files {
  std::string path;
  DataNames names;
  std::string sha256;
  std::list<AtomicFile> staged;  // the model is last
  std::vector<std::string> hashes;

  void write(const wire::Rope& contents) {
    AtomicFile& file = staged.emplace_back(path);
    Sha256 hash;
    contents.stream([&](std::string_view bytes) {
      hash.update(bytes);
      file.write(bytes);
    });
    file.flush();
    hashes.push_back(hash.finish());
  }

  void write_data(std::span<const Weight> weights, std::vector<DataLocation>& locations) {
    wire::Rope contents;
    const size_t first = locations.size();
    for (const Weight& weight : weights) {
      contents.append(std::string_view(std::string(-contents.size() % kPageSize, '\0')));
      locations.push_back({"", contents.size()});
      contents.append(weight);
    }
    write(contents);
    const size_t number = std::ranges::find(hashes, hashes.back()) - hashes.begin();
    const std::string data_path =
        names == DataNames::numbered ? numbered_data_name(path, number) : hashed_data_name(path, hashes.back());
    for (size_t i = first; i < locations.size(); ++i) locations[i].file_name = fs::path(data_path).filename();
    staged.back().set_path(data_path);
    if (number + 1 < hashes.size()) {
      staged.pop_back();
      hashes.pop_back();
    }
  }
};

StagedModel::StagedModel(const Model& model, const std::string& path, ExternalData external, DataNames names)
    : files_(new Files{path, names}) {
  WeightTable weights;
  std::string skeleton;
  {
    google::protobuf::Arena arena;
    auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
    write_skeleton(model, TypeDetail::file, proto, weights);
    if (!proto.SerializeToString(&skeleton)) throw InputError("even without its weights, the model exceeds 2 GB");
  }
  uint64_t inline_size = skeleton.size();
  for (const Weight& weight : weights) inline_size += weight.byte_size();
  std::vector<DataLocation> locations;
  if (external == ExternalData::file_per_tensor) {
    for (const Weight& weight : weights) files_->write_data({&weight, 1}, locations);
  } else if (!weights.empty() && (external == ExternalData::one_file || inline_size > kProtobufLimit)) {
    files_->write_data(weights, locations);
  }
  files_->write(splice_weights(skeleton, weights, locations));
  files_->sha256 = combine_hashes(files_->hashes);
}

StagedModel::~StagedModel() = default;

void StagedModel::commit() {
  const CommitScope scope(files_->path);
  check_output(files_->path);
  const std::vector<std::string> earlier_data = own_data_files(files_->path);
  for (AtomicFile& file : files_->staged) {
    // An input that has a data file's name has its contents.
    if (file.path() == files_->path || !is_protected_input(file.path())) file.commit();
  }
  // The new model may have a name that hides it from the search for models.
  const std::vector<std::string> new_data = own_data_files(files_->path);
  std::vector<std::string> stale;
  std::ranges::set_difference(earlier_data, new_data, std::back_inserter(stale));
  remove_unless_needed(stale);
}

uint64_t StagedModel::byte_size() const {
  uint64_t total = 0;
  for (const AtomicFile& file : files_->staged) total += file.size();
  return total;
}

const std::string& StagedModel::sha256() const { return files_->sha256; }

uint64_t saved_size(const Model& model, ExternalData external) {
  constexpr uint64_t kLocationBytes = 384;  // a file name of at most 255, an offset and a length
  WeightTable weights;
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  write_skeleton(model, TypeDetail::file, proto, weights);
  // A placeholder is longer than the header of the data that replaces it.
  uint64_t bytes = proto.ByteSizeLong();
  for (const Weight& weight : weights) bytes += weight.byte_size();
  const bool is_inline = external == ExternalData::automatic && bytes <= kProtobufLimit;
  return bytes + (is_inline ? 0 : weights.size() * (kPageSize + kLocationBytes));
}

void save_model(const Model& model, const std::string& path, ExternalData external) {
  StagedModel(model, path, external).commit();
}

}  // namespace mpconvert
