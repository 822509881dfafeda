#include "data/hugging_face/export_files.h"

#include <algorithm>
#include <filesystem>

#include "core/file_guard.h"
#include "core/text.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

// The file names of transformers' loaders, and the vocab_files_names of its tokenizers.
constexpr std::string_view kExportFiles[] = {"config.json",
                                             "*processor_config.json",
                                             "generation_config.json",
                                             "genai_config.json",
                                             "tokenizer.json",
                                             "tokenizer_config.json",
                                             "special_tokens_map.json",
                                             "added_tokens.json",
                                             "chat_template.*",
                                             "normalizer.json",
                                             "tekken.json",
                                             "*vocab.json",
                                             "vocab-???.json",
                                             "vocab.txt",
                                             "merges.txt",
                                             "dict.txt",
                                             "bpe.codes",
                                             "emoji.json",
                                             "*.model",
                                             "*.spm",
                                             "*.tiktoken",
                                             "*.tokenizer"};

}  // namespace

void protect_export_files(const std::string& path) {
  std::error_code error, ignored;
  const fs::path folder = fs::is_directory(path, ignored) ? fs::path(path) : fs::path(path).replace_filename(".");
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::ranges::any_of(kExportFiles, [&](std::string_view glob) { return matches_glob(glob, name); }))
      protect_input(entry->path(), cat("the model's ", printable(name)));
  }
  // transformers.js keeps its models one folder below these files.
  if (const fs::path real = fs::canonical(folder, ignored); real.filename() == "onnx")
    protect_export_files(real.parent_path());
}

}  // namespace mpconvert
