#include "data/sample_files.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/file_kind.h"
#include "core/log.h"
#include "data/recording.h"
#include "data/stored_array.h"
#include "data/text/text_records.h"

namespace mpconvert {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<std::string_view, FileFormat> kExtensions[] = {
    {".npz", FileFormat::numpy},        {".npy", FileFormat::numpy},         {".safetensors", FileFormat::safetensors},
    {".jsonl", FileFormat::json_lines}, {".ndjson", FileFormat::json_lines}, {".pb", FileFormat::tensor_proto},
    {".jpg", FileFormat::picture},      {".jpeg", FileFormat::picture},      {".png", FileFormat::picture},
    {".webp", FileFormat::picture},     {".wav", FileFormat::sound},         {".flac", FileFormat::sound},
    {".ogg", FileFormat::sound},        {".oga", FileFormat::sound},         {".opus", FileFormat::sound},
    {".mp3", FileFormat::sound},        {".txt", FileFormat::text},          {".csv", FileFormat::text},
    {".tsv", FileFormat::text},
};
constexpr std::string_view kFormats =
    "arrays (.npz, .npy, .safetensors, .jsonl, test_data_set_N), pictures (.jpg, .png, .webp), sound (.wav, .flac, "
    ".ogg, .mp3) or, for a model that takes tokens, text (.txt, .csv, .tsv, .jsonl)";
constexpr size_t kMaxFiles = 10'000'000;

std::optional<FileFormat> file_format(const std::string& path) {
  const std::string lower = lower_case(path);
  for (const auto& [extension, format] : kExtensions) {
    if (lower.ends_with(extension)) return format;
  }
  return {};
}

std::string_view last_part(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool holds_labels(const std::string& path) {
  const std::string stem = lower_case(stem_of(path));
  return stem == "labels" || stem == "label" || stem == "targets" || stem.ends_with("_labels");
}

// What lies beside samples, and nobody would take for one.
bool is_companion(const std::string& path) {
  const std::string name = lower_case(last_part(path));
  const auto is_it = [&](std::string_view glob) { return matches_glob(glob, name); };
  constexpr std::string_view kCompanions[] = {"readme*", "licen?e*",    "notice*",    "*.json",    "*.onnx*",
                                              "*.md",    "output_*.pb", "merges.txt", "vocab.txt", "thumbs.db"};
  return holds_labels(path) || std::ranges::any_of(kCompanions, is_it);
}

std::vector<FileGroup> recorded_calls(const std::string& folder) {
  std::vector<FileGroup> groups;
  const Recording recording = read_recording(folder);
  for (const Recording::Call& call : recording.calls) {
    FileGroup& group = groups.emplace_back(FileGroup{.path = fs::path(folder) / cat(call.stream), .call = call.number});
    for (const auto& [input, path] : call.arrays) group.files.push_back({path, FileFormat::numpy, input});
  }
  return groups;
}

struct Listing {
  std::vector<SampleFile> files;
  std::vector<std::string> folders;
};

class Finder {
 public:
  explicit Finder(const std::vector<ModelInput>& inputs) : inputs_(inputs) {}

  std::vector<FileGroup> search(const std::string& folder) {
    if (is_recording(folder)) return recorded_calls(folder);
    std::error_code error;
    const std::string real = fs::canonical(folder, error).string();
    if (!ancestors_.insert(real).second) return {};  // a link to a folder above
    std::vector<FileGroup> groups = group(folder, list(folder));
    ancestors_.erase(real);
    return groups;
  }

  // These are set aside, as they count only where there are no arrays.
  std::vector<FileGroup> sounds, texts;
  std::vector<std::string> skipped;

 private:
  Listing list(const std::string& folder) {
    std::vector<std::string> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      const std::string name = entry->path().filename().string();
      if (!name.starts_with('.') && name != "__MACOSX") paths.push_back(entry->path().string());
      if (++files_seen_ > kMaxFiles) throw InputError(quote(folder), ": the limit is ", kMaxFiles, " files");
    }
    if (error) throw InputError("can't read ", quote(folder), ": ", error.message());
    std::sort(paths.begin(), paths.end(), natural_less);
    Listing listing;
    for (const std::string& path : paths) {
      const auto format = file_format(path);
      if (fs::is_directory(path, error)) {
        listing.folders.push_back(path);
      } else if (format == FileFormat::text || (format == FileFormat::json_lines && holds_text(path, inputs_))) {
        if (!is_companion(path)) texts.push_back({path, {{path, FileFormat::text}}});
      } else if (format == FileFormat::sound && !is_paired_ && !(inputs_.size() > 1 && input_named(stem_of(path)))) {
        sounds.push_back({path, {{path, *format}}});
      } else if (format && (format != FileFormat::tensor_proto || stem_of(path).starts_with("input_"))) {
        listing.files.push_back({path, *format});
      } else if (!is_companion(path)) {
        skipped.push_back(path);
      }
    }
    return listing;
  }

  const ModelInput* input_named(std::string_view name) const {
    for (const ModelInput& input : inputs_) {
      if (input.name == name) return &input;
    }
    for (const ModelInput& input : inputs_) {
      if (same_name(input.name, name)) return &input;
    }
    return nullptr;
  }

  std::vector<FileGroup> group(const std::string& folder, Listing listing) {
    std::vector<FileGroup> groups;
    FileGroup joint{folder};
    for (SampleFile& file : listing.files) {
      const ModelInput* input = input_named(stem_of(file.path));
      if (file.format == FileFormat::tensor_proto) {
        joint.files.push_back(file);
      } else if (input && file.format != FileFormat::json_lines && inputs_.size() > 1) {
        joint.files.push_back({file.path, file.format, input->name});
      } else if (input || !holds_labels(file.path)) {
        groups.push_back({file.path, {file}});
      }
    }
    if (!joint.files.empty()) return {joint};
    if (auto paired = pair_input_folders(listing.folders); !paired.empty()) return paired;
    drop_companions(groups);
    for (const std::string& subfolder : listing.folders) {
      for (FileGroup& found : search(subfolder)) groups.push_back(std::move(found));
    }
    return groups;
  }

  // Beside x.npy, for the only input x, a file such as y.npy is not another sample. One such as x_2.npy is.
  void drop_companions(std::vector<FileGroup>& groups) const {
    const auto is_input = [&](const FileGroup& group) {
      return group.files[0].format != FileFormat::picture && input_named(stem_of(group.path));
    };
    if (std::none_of(groups.begin(), groups.end(), is_input)) return;
    std::erase_if(groups, [&](const FileGroup& group) {
      return !is_input(group) && stem_of(group.path).find_first_of("0123456789") == std::string_view::npos;
    });
  }

  // A subfolder per input: their files pair up in natural order.
  std::vector<FileGroup> pair_input_folders(const std::vector<std::string>& folders) {
    std::vector<FileGroup> groups;
    std::string first_folder;
    for (const std::string& folder : folders) {
      const ModelInput* input = input_named(last_part(folder));
      if (!input) continue;
      const bool was_paired = std::exchange(is_paired_, true);
      const std::vector<FileGroup> found = search(folder);
      is_paired_ = was_paired;
      if (first_folder.empty()) {
        first_folder = folder;
        for (const FileGroup& one : found) groups.push_back({one.path});
      }
      if (found.size() != groups.size()) {
        throw InputError(quote(first_folder), " holds ", counted(groups.size(), "file"), " but ", quote(folder),
                         " holds ", found.size(), "; each input needs one for every sample");
      }
      require_same_numbers(groups, found);
      for (size_t i = 0; i < found.size(); ++i) {
        groups[i].files.push_back({found[i].files[0].path, found[i].files[0].format, input->name});
      }
    }
    return groups;
  }

  static void require_same_numbers(const std::vector<FileGroup>& left, const std::vector<FileGroup>& right) {
    for (size_t i = 0; i < left.size(); ++i) {
      const std::string_view a = stem_of(left[i].path), b = stem_of(right[i].path);
      if (is_number(a) && is_number(b) && a.size() == b.size() && a != b) {
        throw InputError(quote(left[i].path), " would be paired with ", quote(right[i].path),
                         "; give the files of one sample the same name");
      }
    }
  }

  const std::vector<ModelInput>& inputs_;
  std::set<std::string> ancestors_;
  bool is_paired_ = false;  // inside a folder that is named after an input
  size_t files_seen_ = 0;
};

// Pictures beside arrays are previews, and a few arrays beside many pictures are metadata.
void keep_one_kind(std::vector<FileGroup>& groups, const std::string& folder) {
  const auto is_picture = [](const FileGroup& group) { return group.files[0].format == FileFormat::picture; };
  const auto pictures = static_cast<size_t>(std::count_if(groups.begin(), groups.end(), is_picture));
  if (pictures == 0 || pictures == groups.size()) return;
  const bool keep_pictures = pictures > 4 * (groups.size() - pictures);
  const size_t dropped =
      std::erase_if(groups, [&](const FileGroup& group) { return is_picture(group) != keep_pictures; });
  log_warning(cat(quote(folder), " holds both pictures and arrays; ignoring ",
                  counted(dropped, keep_pictures ? "array file" : "picture")));
}

// Arrays come first, then what the model can take of pictures, sound and text. The rest is skipped.
std::vector<FileGroup> choose_kind(std::vector<FileGroup> groups, Finder& finder,
                                   const std::vector<ModelInput>& inputs) {
  const auto is_picture = [](const FileGroup& group) { return group.files[0].format == FileFormat::picture; };
  const bool takes_pictures = std::ranges::any_of(
      inputs, [](const ModelInput& input) { return input.role == InputRole::picture || input.rank() == 4; });
  if (!takes_pictures && !finder.sounds.empty() && std::ranges::all_of(groups, is_picture)) groups.swap(finder.sounds);
  if (groups.empty()) groups.swap(finder.sounds.empty() && takes_text(inputs) ? finder.texts : finder.sounds);
  for (const auto* others : {&finder.sounds, &finder.texts}) {
    for (const FileGroup& group : *others) finder.skipped.push_back(group.path);
  }
  return groups;
}

std::string describe_skipped(const std::vector<std::string>& paths) {
  constexpr size_t kNamed = 3;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(paths.size(), kNamed); ++i) names.push_back(quote(paths[i]));
  return join(names) + (paths.size() > kNamed ? cat(" and ", paths.size() - kNamed, " more") : "");
}

// Folders named by numbers are those classes. Other names count in sorted order, as in torchvision, which is only
// right if every class has a folder.
void label_by_folder(std::vector<FileGroup>& groups, const std::string& root, int64_t class_count) {
  std::map<std::string, int64_t> classes;
  std::vector<std::string> folders;
  for (const FileGroup& group : groups) {
    const fs::path relative = fs::path(group.path).lexically_relative(root);
    if (!relative.has_parent_path() || group.call >= 0) return;
    classes[folders.emplace_back(relative.begin()->string())];
  }
  const bool are_pictures = groups[0].files[0].format == FileFormat::picture;
  if (!are_pictures && classes.size() == groups.size()) return;  // a folder per sample
  const bool numbered = std::all_of(folders.begin(), folders.end(), [&](const std::string& name) {
    return is_number(name) && name.size() < 10 && (class_count == 0 || std::stoll(name) < class_count);
  });
  const auto count = static_cast<int64_t>(classes.size());
  if (!numbered && (count < 2 || (class_count > 0 ? count != class_count : !are_pictures))) return;
  int64_t next = 0;
  for (auto& [name, label] : classes) label = numbered ? std::stoll(name) : next++;
  for (size_t i = 0; i < groups.size(); ++i) groups[i].label = classes[folders[i]];
}

std::vector<SampleFile> lines_of(const SampleFile& whole) {
  const auto file = in_file(quote(whole.path), [&] { return std::make_shared<const TextFile>(whole.path); });
  const std::string_view text = file->text();
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) throw InputError(quote(whole.path), " holds no samples");
  if (text[first] != '{' && text[first] != '[') {
    throw InputError(quote(whole.path), ": ",
                     wrong_format(whole.path, "JSON Lines with an object or array on each line"));
  }
  const size_t second = text.find_first_not_of(" \t", first + 1);
  if (text[first] == '[' && second < text.size() && (text[second] == '\r' || text[second] == '\n')) {
    throw InputError(quote(whole.path), " is one JSON array over several lines; put each sample on a line of its own, ",
                     "as `jq -c '.[]'` does");
  }
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<SampleFile> lines;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find(line_end, start), text.size());
    // Files that were joined have a byte order mark at each seam, which the JSON parser skips.
    if (text.find_first_not_of(" \t\r\xef\xbb\xbf", start) < end) {
      lines.push_back({whole.path, whole.format, whole.input, number, file, text.substr(start, end - start)});
    }
    if (start >> 20 != end >> 20) file->release();
    start = end + 1;
  }
  return lines;
}

// Each line of a JSON Lines file becomes a group of its own.
std::vector<FileGroup> expand_lines(std::vector<FileGroup> groups) {
  std::vector<FileGroup> expanded;
  for (FileGroup& group : groups) {
    const auto is_lines = [](const SampleFile& file) { return file.format == FileFormat::json_lines; };
    const auto lines = std::find_if(group.files.begin(), group.files.end(), is_lines);
    if (lines == group.files.end()) {
      expanded.push_back(std::move(group));
    } else if (group.files.size() > 1) {
      throw InputError(quote(lines->path),
                       ": JSON Lines can't be paired with other files; put all inputs on each line");
    } else {
      for (SampleFile& line : lines_of(*lines)) expanded.push_back({group.path, {std::move(line)}, group.label});
    }
  }
  return expanded;
}

}  // namespace

std::string SampleFile::read_line() const {
  std::string text(contents);
  lines->release();
  return text;
}

std::string FileGroup::name() const {
  return call >= 0 ? cat(path, ", call ", call) : files[0].line ? cat(path, ", line ", files[0].line) : path;
}

std::string FileGroup::quoted_name() const { return quote(path) + name().substr(path.size()); }

std::vector<FileGroup> find_sample_files(const std::string& path, const std::vector<ModelInput>& inputs,
                                         int64_t class_count) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {
    if (error) throw InputError("can't read ", quote(path), ": ", error.message());
    auto format = file_format(path);
    if (!format) throw InputError(quote(path), " is not in a known format; samples are ", kFormats);
    if (format == FileFormat::json_lines && holds_text(path, inputs)) format = FileFormat::text;
    if (format == FileFormat::text && !takes_text(inputs)) {
      throw InputError(quote(path), " is text, but no input of the model takes tokens or strings; samples are ",
                       kFormats);
    }
    return expand_lines({{path, {{path, *format}}}});
  }
  Finder finder(inputs);
  std::vector<FileGroup> groups = choose_kind(finder.search(path), finder, inputs);
  if (groups.empty()) {
    throw InputError(quote(path), " holds no samples: expected ", kFormats, ", found ",
                     finder.skipped.empty() ? "none" : cat("only ", describe_skipped(finder.skipped)));
  }
  if (!finder.skipped.empty()) {
    log_warning(cat("skipped ", counted(finder.skipped.size(), "file"),
                    " among the samples: ", describe_skipped(finder.skipped)));
  }
  keep_one_kind(groups, path);
  label_by_folder(groups, path, class_count);
  return expand_lines(std::move(groups));
}

bool same_name(std::string_view left, std::string_view right) {
  const auto plain = [](unsigned char character) {
    return character < 0x80 && !std::isalnum(character) ? '_' : character;
  };
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [&](char a, char b) { return plain(a) == plain(b); });
}

std::string_view stem_of(std::string_view path) {
  const std::string_view name = last_part(path);
  return name.substr(0, name.rfind('.'));
}

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace mpconvert
