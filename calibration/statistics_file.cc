// The format is described in docs/statistics-file.md.
#include "calibration/statistics_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "calibration/packed_numbers.h"
#include "calibration/statistics_state.h"
#include "core/error.h"
#include "core/mapped_file.h"

namespace mpconvert {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFormat = "mpconvert-statistics";
constexpr int kSchemaVersion = 1;

// JSON holds only UTF-8, and ONNX names may be any bytes. Those, and the percent sign, are written as %XX.
std::string escape_name(std::string_view name) {
  std::string escaped;
  const bool plain = printable(name) == name;
  for (const char letter : name) {
    const auto byte = static_cast<uint8_t>(letter);
    if (letter == '%' || (!plain && byte >= 0x80)) {
      escaped += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string unescape_name(const std::string& escaped) {
  std::string name;
  for (size_t i = 0; i < escaped.size(); ++i) {
    const bool coded = escaped[i] == '%' && i + 2 < escaped.size();
    name += coded ? static_cast<char>(std::strtol(escaped.substr(i + 1, 2).c_str(), nullptr, 16)) : escaped[i];
    if (coded) i += 2;
  }
  return name;
}

std::string pack_moments(std::span<const Moments> list) {
  NumberPacker packer;
  for (const Moments& moments : list) {
    packer.put(moments.count);
    packer.put_float(moments.min);
    packer.put_float(moments.max);
    for (const ExactSum& sum : {moments.sum, moments.square_sum}) {
      packer.put(sum.place);
      packer.put_signed(sum.high);
      packer.put_signed(sum.low);
    }
  }
  return packer.text();
}

std::vector<Moments> unpack_moments(const Json& text) {
  std::vector<Moments> list;
  for (NumberUnpacker unpacker(text.get_ref<const std::string&>()); !unpacker.done();) {
    Moments& moments = list.emplace_back();
    moments.count = unpacker.take();
    moments.min = unpacker.take_float();
    moments.max = unpacker.take_float();
    for (ExactSum* sum : {&moments.sum, &moments.square_sum}) {
      *sum = {static_cast<int32_t>(unpacker.take() & 63), unpacker.take_signed(), unpacker.take_signed()};
    }
    const bool ordered = -kMaskMagnitude < moments.min && moments.min <= moments.max && moments.max < kMaskMagnitude;
    if (moments.count > 0 && !ordered) throw InputError("a range is not valid");
  }
  return list;
}

// Counts in the order of the bins. A 0 is followed by the number of empty bins that it stands for.
std::string pack_bins(const Histogram& histogram) {
  NumberPacker packer;
  uint32_t next = 0;
  for (const auto& [bin, count] : histogram.entries()) {
    if (bin > next) {
      packer.put(0);
      packer.put(bin - next);
    }
    packer.put(count);
    next = bin + 1;
  }
  return packer.text();
}

// Returns the total count.
uint64_t unpack_bins(const Json& json, Histogram& histogram) {
  const auto exponent = json.at("exponent").get<int64_t>();
  if (exponent < Histogram::kLowestExponent || exponent > Histogram::kHighestExponent) {
    throw InputError("a histogram's exponent is out of range");
  }
  histogram.raise_exponent(static_cast<int>(exponent));
  uint64_t bin = 0, total = 0;
  for (NumberUnpacker unpacker(json.at("counts").get_ref<const std::string&>()); !unpacker.done();) {
    if (bin >= Histogram::kBins) throw InputError("a histogram has too many bins");
    const uint64_t count = unpacker.take();
    if (count > 0) histogram.add({static_cast<uint32_t>(bin), count});
    bin += count > 0 ? 1 : unpacker.take();
    total += count;
  }
  return total;
}

Json tensor_json(const TensorStatistics& tensor) {
  const TensorStatistics::State& state = tensor.state();
  Json json;
  json["min"] = tensor.range().min;
  json["max"] = tensor.range().max;
  json["mean"] = tensor.mean();
  json["mean_square"] = tensor.mean_square();
  json["count"] = tensor.count();
  json["zeros"] = state.zero_count;
  json["nans"] = state.nan_count;
  json["infinities"] = state.infinity_count;
  json["masks"] = state.mask_count;
  json["largest_mask"] = state.largest_mask;
  json["largest_size"] = state.largest_size;
  json["moments"] = pack_moments({&state.whole, 1});
  json["histogram"]["exponent"] = state.histogram.exponent();
  json["histogram"]["counts"] = pack_bins(state.histogram);
  if (!state.channels.empty()) {
    json["channels"]["axis"] = state.channel_axis;
    json["channels"]["moments"] = pack_moments(state.channels);
  }
  return json;
}

void read_tensor(const Json& json, TensorStatistics::State& state) {
  const std::vector<Moments> whole = unpack_moments(json.at("moments"));
  if (whole.size() != 1) throw InputError("a tensor's moments are missing");
  state.whole = whole[0];
  json.at("zeros").get_to(state.zero_count);
  json.at("nans").get_to(state.nan_count);
  json.at("infinities").get_to(state.infinity_count);
  json.at("masks").get_to(state.mask_count);
  json.at("largest_mask").get_to(state.largest_mask);
  json.at("largest_size").get_to(state.largest_size);
  if (unpack_bins(json.at("histogram"), state.histogram) + state.zero_count != state.whole.count) {
    throw InputError("a histogram does not add up to its tensor's count");
  }
  if (json.contains("channels")) {
    json.at("channels").at("axis").get_to(state.channel_axis);
    state.channels = unpack_moments(json.at("channels").at("moments"));
  }
}

StatisticsFile read_file(const Json& json) {
  StatisticsFile file;
  file.model_name = unescape_name(json.at("model").at("name").get<std::string>());
  json.at("model").at("sha256").get_to(file.model_sha256);
  json.at("data_fingerprint").get_to(file.data_fingerprint);
  json.at("synthetic").get_to(file.synthetic);
  json.at("simplified").get_to(file.simplified);
  json.at("shard_count").get_to(file.shard_count);
  json.at("shards").get_to(file.shards);
  json.at("sample_count").get_to(file.statistics.sample_count);
  if (json.contains("sample_hashes")) {
    NumberUnpacker unpacker(json.at("sample_hashes").get_ref<const std::string&>());
    for (ContentHashes& hashes = file.sample_hashes.emplace(); !unpacker.done();) hashes.insert(unpacker.take());
  }
  const auto is_foreign = [&](int64_t shard) { return shard < 0 || shard >= file.shard_count; };
  if (file.shard_count < 1 || std::any_of(file.shards.begin(), file.shards.end(), is_foreign)) {
    throw InputError("its shard numbers are out of range");
  }
  for (const auto& [name, work] : json.at("multiply_adds").get_ref<const Json::object_t&>()) {
    work.get_to(file.statistics.multiply_adds[unescape_name(name)]);
  }
  for (const auto& [name, tensor] : json.at("tensors").get_ref<const Json::object_t&>()) {
    read_tensor(tensor, file.statistics.tensors[unescape_name(name)].state());
  }
  return file;
}

}  // namespace

// Written a tensor to a line, so that the whole never exists as a JSON tree.
std::string serialize_statistics(const StatisticsFile& file) {
  Json head;
  head["format"] = kFormat;
  head["schema_version"] = kSchemaVersion;
  head["model"]["name"] = escape_name(file.model_name);
  head["model"]["sha256"] = file.model_sha256;
  head["data_fingerprint"] = file.data_fingerprint;
  head["synthetic"] = file.synthetic;
  head["simplified"] = file.simplified;
  head["shard_count"] = file.shard_count;
  head["shards"] = file.shards;
  head["sample_count"] = file.statistics.sample_count;
  if (file.sample_hashes) {
    NumberPacker packer;
    for (const uint64_t hash : *file.sample_hashes) packer.put(hash);
    head["sample_hashes"] = packer.text();
  }
  Json work = Json::object();
  for (const auto& [name, count] : file.statistics.multiply_adds) work[escape_name(name)] = count;

  std::string text = head.dump();
  text.pop_back();
  text += cat(",\n\"multiply_adds\":", work.dump(), ",\n\"tensors\":{");
  std::string_view separator = "\n";
  for (const auto& [name, tensor] : file.statistics.tensors) {
    text += cat(separator, Json(escape_name(name)).dump(), ':', tensor_json(tensor).dump());
    separator = ",\n";
  }
  text += "\n}}\n";
  return text;
}

StatisticsFile load_statistics(const std::string& path) {
  const Json json = Json::parse(MappedFile::open(path)->bytes(), nullptr, false);
  if (json.is_discarded()) throw InputError(quote(path), " is not a statistics file: it is not JSON, or is cut off");
  if (!json.contains("format") || json.at("format") != kFormat) {
    throw InputError(quote(path), " is not a statistics file; `mpconvert calibrate` writes one");
  }
  if (!json.contains("schema_version") || json.at("schema_version") != kSchemaVersion) {
    throw InputError(quote(path), " is not of schema version ", kSchemaVersion, ", which this release reads; ",
                     "run `mpconvert calibrate` again");
  }
  try {
    return read_file(json);
  } catch (const Json::exception& error) {
    throw InputError("the statistics file ", quote(path), " is damaged: ", printable(error.what()));
  } catch (const InputError& error) {
    throw InputError("the statistics file ", quote(path), " is damaged: ", error.what());
  }
}

}  // namespace mpconvert
