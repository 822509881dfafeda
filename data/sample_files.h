// Finds the files under --data and groups those that belong to the same samples.
#pragma once

#include "core/text_file.h"
#include "data/model_inputs.h"

namespace mpconvert {

enum class FileFormat : uint8_t { numpy, safetensors, tensor_proto, json_lines, picture, sound, text };

struct SampleFile {
  std::string path;
  FileFormat format;
  std::string input;  // the input that the file's name or folder assigns it to; else empty
  // JSON Lines only: the line, counted from 1, and where it is.
  uint64_t line = 0;
  std::shared_ptr<const TextFile> lines;
  std::string_view contents;

  std::string read_line() const;
};

// What feeds one sample, or one stack of samples.
struct FileGroup {
  std::string path;  // of its only file, or of its own folder
  std::vector<SampleFile> files;
  int64_t label = -1;
  int64_t call = -1;  // of a recorded program: one sample, as it was fed. The path then names its stream

  // The path, and the line if it has one.
  std::string name() const;
  std::string quoted_name() const;
};

// In natural order, all of one kind: arrays, pictures, sound or text. Never empty.
// `class_count` is the size of the model's output, or 0 if not known.
std::vector<FileGroup> find_sample_files(const std::string& path, const std::vector<ModelInput>& inputs,
                                         int64_t class_count);

// Whether the names are equal once punctuation, which file names often can't hold, is taken for _.
bool same_name(std::string_view left, std::string_view right);
// The file's name without folders and extension.
std::string_view stem_of(std::string_view path);
bool is_number(std::string_view text);

}  // namespace mpconvert
