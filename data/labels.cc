// Joins a file of labels to a dataset's rows: by file name, or by position.
#include <algorithm>
#include <filesystem>
#include <set>

#include "core/cast.h"
#include "core/mapped_file.h"
#include "data/dataset_views.h"
#include "data/label_table.h"
#include "data/sample_files.h"
#include "data/stored_array.h"

namespace mpconvert {
namespace {

using SampleLabels = std::vector<std::vector<int64_t>>;

class Labelled : public DatasetView {
 public:
  Labelled(DatasetPtr inner, SampleLabels labels) : DatasetView(std::move(inner)), labels_(std::move(labels)) {}
  std::vector<int64_t> labels(size_t index) const override { return labels_.at(index); }

 private:
  SampleLabels labels_;
};

// `labels` has a first axis of rows or of samples; further axes, such as tokens, go with it.
SampleLabels by_position(const Dataset& dataset, const Tensor& labels) {
  size_t rows = 0;
  for (size_t i = 0; i < dataset.size(); ++i) {
    for (const RowOrigin& origin : dataset.origins(i)) rows = std::max(rows, origin.position + 1);
  }
  const auto count = static_cast<size_t>(labels.rank() > 0 ? labels.dim(0) : 1);
  if (count != rows && count != dataset.size()) {
    throw InputError("it holds ", counted(count, "label"), ", but the data has ", counted(rows, "sample"));
  }
  const size_t width = labels.size() / count;
  SampleLabels result(dataset.size());
  for (size_t i = 0; i < dataset.size(); ++i) {
    const auto take = [&](size_t position) {
      const int64_t* first = labels.data<int64_t>() + position * width;
      result[i].insert(result[i].end(), first, first + width);
    };
    if (count != rows) {
      take(i);
      continue;
    }
    for (const RowOrigin& origin : dataset.origins(i)) take(origin.position);
  }
  return result;
}

// Rows of zeros with a single 1 are one-hot classes.
Tensor from_one_hot(const Tensor& labels) {
  if (labels.rank() != 2 || labels.dim(1) < 2) return labels;
  std::vector<int64_t> classes;
  for (int64_t i = 0; i < labels.dim(0); ++i) {
    const auto row = labels.values<int64_t>().subspan(i * labels.dim(1), labels.dim(1));
    const auto hot = std::find(row.begin(), row.end(), 1);
    if (hot == row.end() || std::count(row.begin(), row.end(), 0) != labels.dim(1) - 1) return labels;
    classes.push_back(hot - row.begin());
  }
  return Tensor::vector(classes);
}

Tensor read_label_array(const std::string& path) {
  const std::vector<ArrayEntry> entries = open_numpy(path);
  const auto named = std::find_if(entries.begin(), entries.end(), [](const ArrayEntry& entry) {
    return entry.key == "labels" || entry.key == "label" || entry.key == "y" || entry.key == "targets";
  });
  if (named == entries.end() && entries.size() > 1) throw InputError("it holds several arrays and none is 'labels'");
  const Tensor stored = (named == entries.end() ? entries[0] : *named).open().load();
  if (stored.size() == 0) throw InputError("it holds no labels");
  const Tensor labels = cast(stored, DType::int64), exact = cast(stored, DType::fp64);
  for (int64_t i = 0; i < labels.size(); ++i) {
    const double value = exact.data<double>()[i];
    if (static_cast<double>(labels.data<int64_t>()[i]) != value) {
      throw InputError("expected classes as whole numbers, found ", value);
    }
  }
  return from_one_hot(labels);
}

// Finds a file's rows in the table by the longest ending of its path, with or without the extension.
class LabelsByFile {
 public:
  LabelsByFile(const std::vector<LabelRow>& rows, size_t key) {
    for (const LabelRow& row : rows) {
      std::string file = row.keys[key];
      std::replace(file.begin(), file.end(), '\\', '/');
      file = std::filesystem::path(file).lexically_normal().relative_path().string();
      by_path_[file].push_back(&row);
      by_name_[file.substr(file.rfind('/') + 1)].push_back(&row);
    }
  }

  const std::vector<const LabelRow*>* find(const std::string& file) const {
    const std::string path = std::filesystem::absolute(file).lexically_normal().string();
    const std::string name = path.substr(path.rfind('/') + 1);
    const size_t extension = name.size() - stem_of(name).size();
    for (size_t slash = 0; slash != std::string::npos; slash = path.find('/', slash + 1)) {
      for (const size_t cut : {size_t{0}, extension}) {
        const auto found = by_path_.find(path.substr(slash + 1, path.size() - cut - slash - 1));
        if (found != by_path_.end()) return &found->second;
      }
    }
    // The table may have been made where the files had another folder.
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, std::vector<const LabelRow*>> by_path_, by_name_;
};

// A file of several rows has a line for each, in order.
SampleLabels by_file(const Dataset& dataset, const LabelsByFile& table) {
  std::map<std::string, std::pair<size_t, size_t>> spans;  // the positions of each file's first and last row
  for (size_t i = 0; i < dataset.size(); ++i) {
    for (const auto& [file, position, is_recorded, query] : dataset.origins(i)) {
      auto& [first, last] = spans.try_emplace(file, position, position).first->second;
      first = std::min(first, position);
      last = std::max(last, position);
    }
  }
  SampleLabels result(dataset.size());
  for (size_t i = 0; i < dataset.size(); ++i) {
    for (const auto& [file, position, is_recorded, query] : dataset.origins(i)) {
      const auto* rows = table.find(file);
      if (!rows) {
        const bool has_accents = std::any_of(file.begin(), file.end(), [](unsigned char byte) { return byte > 127; });
        throw InputError(
            "it has no line for ", quote(file),
            has_accents ? "; if it seems to, save it as UTF-8 with accents composed as in the file's name" : "");
      }
      const auto [first, last] = spans[file];
      if (first != last && rows->size() != last - first + 1) {
        throw InputError("it has ", counted(rows->size(), "line"), " for ", quote(file), ", which holds ",
                         last - first + 1, " samples");
      }
      const LabelRow* own = (*rows)[position - first];
      for (size_t k = 1; first == last && k < rows->size(); ++k) {
        if ((*rows)[k]->label == own->label) continue;
        throw InputError("lines ", own->line, " and ", (*rows)[k]->line, " give different classes for ", quote(file));
      }
      result[i].push_back(own->label);
    }
  }
  return result;
}

// The samples show which column names their files: the one that has the most of them. An index must have them all.
SampleLabels join_table(const Dataset& dataset, const LabelTable& table) {
  std::set<std::string> files;
  for (size_t i = 0; i < dataset.size(); ++i) {
    for (const RowOrigin& origin : dataset.origins(i)) files.insert(origin.file);
  }
  const size_t key_count = table.rows[0].keys.size();
  // Names that match no file describe the rows of a stack, or are a mistake.
  const bool may_be_list =
      key_count == 0 || (table.is_numbered && (table.name_count == 0 || files.size() < dataset.size()));
  size_t best_key = 0, most = 0;
  for (size_t key = 0; key < key_count; ++key) {
    if (key == table.name_count && key > 0 && (most > 0 || !may_be_list)) break;
    const LabelsByFile labels(table.rows, key);
    const auto found =
        static_cast<size_t>(std::ranges::count_if(files, [&](const std::string& file) { return labels.find(file); }));
    if (found > most && (key < table.name_count || found == files.size())) best_key = key, most = found;
  }
  if (most > 0 || !may_be_list) return by_file(dataset, LabelsByFile(table.rows, best_key));
  std::vector<int64_t> list;
  for (const LabelRow& row : table.rows) list.push_back(row.label);
  return by_position(dataset, Tensor::vector(list));
}

SampleLabels read_labels(const Dataset& dataset, const std::string& path, const ClassNames& names) {
  if (dataset.origins(0).empty()) throw InputError("labels need samples from files; give --data");
  const auto file = MappedFile::open(path);
  if (file->bytes().starts_with("\x93NUMPY") || lower_case(path).ends_with(".npz")) {
    return by_position(dataset, read_label_array(path));
  }
  return join_table(dataset, parse_label_table(TextFile(path).text(), names));
}

}  // namespace

DatasetPtr with_labels(DatasetPtr dataset, const std::string& labels_path,
                       const std::vector<std::string>& class_names) {
  SampleLabels labels =
      in_file(quote(labels_path), [&] { return read_labels(*dataset, labels_path, ClassNames(class_names)); });
  return std::make_shared<Labelled>(std::move(dataset), std::move(labels));
}

}  // namespace mpconvert
