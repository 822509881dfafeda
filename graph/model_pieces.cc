#include "graph/model_pieces.h"

#include <cstdlib>
#include <map>
#include <set>

#include "graph/model_files.h"
#include "graph/proto.h"
#include "graph/wire.h"

namespace mpconvert {

std::vector<FileInPieces> cut_at_weights(const std::string& model_path) {
  constexpr size_t kSmallestPiece = 256;  // below this, naming a piece takes a good part of what it saves
  const auto model = MappedFile::peek(model_path);
  std::map<std::string, std::set<size_t>> cuts{{"", {}}};  // offsets, by location
  wire::rewrite_tensors(model->bytes(), [&](std::string_view tensor) {
    std::map<std::string, std::string> external;
    while (!tensor.empty()) {
      const wire::Field field = wire::take_field(tensor);
      onnx::StringStringEntryProto entry;
      if (field.number == wire::kExternalDataField && entry.ParseFromString(field.payload)) {
        external[entry.key()] = entry.value();
      } else if (field.delimited && field.payload.size() >= kSmallestPiece) {
        const size_t offset = field.payload.data() - model->bytes().data();
        cuts[""].insert({offset, offset + field.payload.size()});
      }
    }
    if (external.contains("location")) {
      const auto number = [&](const char* key) -> size_t { return std::strtoull(external[key].c_str(), nullptr, 10); };
      cuts[external["location"]].insert({number("offset"), number("offset") + number("length")});
    }
    return wire::Rope();
  });
  std::vector<FileInPieces> files;
  for (auto& [location, offsets] : cuts) {
    FileInPieces& cut =
        files.emplace_back(location, location.empty() ? model : MappedFile::peek(data_file_path(model_path, location)));
    const std::string_view bytes = cut.file->bytes();
    offsets.insert(bytes.size());
    size_t begin = 0;
    for (const size_t end : offsets) {
      if (begin < end && end <= bytes.size()) cut.pieces.push_back(bytes.substr(begin, end - begin));
      begin = end;
    }
  }
  return files;
}

}  // namespace mpconvert
