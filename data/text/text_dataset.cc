#include "data/text/text_dataset.h"

#include <algorithm>

#include "core/string_tensor.h"
#include "data/hugging_face/processor.h"
#include "data/label_table.h"
#include "data/prepared_dataset.h"
#include "data/stored_array.h"
#include "data/text/text_records.h"

namespace mpconvert {
namespace {

// As in llama.cpp's perplexity runs. It is also the most that BERT and its kin take.
constexpr int64_t kDefaultMaxTokens = 512;
constexpr const char* kTokenizerFiles[] = {"tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json"};

bool has_logits(const Model& model) {
  return std::ranges::any_of(model.graph->outputs(),
                             [](const Value* output) { return mentions(output->name, {"logit", "score"}); });
}

std::string find_tokenizer(const ModelFolder& folder, const std::string& data) {
  for (const char* name : kTokenizerFiles) {
    if (const std::string file = folder.find(name); !file.empty()) return ModelFolder(file).path();
  }
  throw InputError(quote(data), " is text, but ", quote(folder.path()),
                   " has no tokenizer.json; put the tokenizer's files beside the model, or give --preprocess FOLDER");
}

class TextReader {
 public:
  TextReader(const Model& model, const ModelInput& input, const InputSettings& settings)
      : settings_(settings),
        is_running_text_(input.dtype() != DType::string && predicts_next_token(model)),
        // A model that embeds text sees one sentence at a time, and one that scores it sees the pair.
        keeps_pairs_(input.dtype() != DType::string && !is_running_text_ &&
                     (has_logits(model) || settings.text_columns.size() == 2)),
        class_count_(class_count(model)),
        class_names_(ModelFolder(model).class_names()) {}

  void read(const FileGroup& group) {
    const TextFile file(group.path);
    if ((bytes_ += file.text().size()) > kMaxTextBytes) {
      throw InputError("the limit for all text is ", byte_count(kMaxTextBytes), "; a few hundred kB are enough");
    }
    const TextFormat format = text_format(group.path);
    if (is_running_text_ && format == TextFormat::lines && settings_.text_columns.empty()) {
      check_text(file.text());
      std::string text(file.text());
      std::ranges::replace(text, '\r', '\n');
      if (file.text().find("\r\n") != std::string_view::npos) std::erase(text = file.text(), '\r');
      return add({group.path}, {{"running", text}});
    }
    for (const TextRecord& record : parse_texts(file.text(), format, settings_.text_columns)) {
      PreparedRow row{group.path, cat(", line ", record.line), group.label};
      if (!record.label.empty()) row.label = label_of(record);
      if (!record.chat.empty()) {
        add(row, {{"chat", parse_json_text(record.chat)}});
      } else if (record.texts.size() == 2 && keeps_pairs_) {
        add(row, {{"text", record.texts[0]}, {"pair", record.texts[1]}});
      } else {
        for (const std::string& text : record.texts) add(row, {{"text", text}});
      }
    }
  }

  // Labels count if every text has one of the model's classes; the column may be meant for another task.
  void drop_partial_labels() {
    if (std::ranges::all_of(rows, [](const PreparedRow& row) { return row.label >= 0; })) return;
    for (PreparedRow& row : rows) row.label = -1;
  }

  std::vector<PreparedRow> rows;
  Json texts = Json::array();

 private:
  void add(PreparedRow row, Json text) {
    row.record = rows.size();
    rows.push_back(std::move(row));
    texts.push_back(std::move(text));
  }

  int64_t label_of(const TextRecord& record) const {
    const int64_t label = class_names_.find(record.label).value_or(-1);
    return label < class_count_ ? label : -1;
  }

  const InputSettings& settings_;
  bool is_running_text_, keeps_pairs_;
  int64_t class_count_;
  ClassNames class_names_;
  size_t bytes_ = 0;
};

DatasetPtr string_dataset(TextReader& reader, const ModelInput& input, const std::vector<ModelInput>& inputs) {
  const auto prepare = [texts = std::move(reader.texts), name = input.name,
                        shape = Shape(input.rank(), 1)](size_t row) {
    if (!texts[row].contains("text")) throw InputError("input ", quote(name), " expects a string, found a chat");
    const std::string text = texts[row]["text"];
    return Feed{{name, string_tensor(shape, {&text, 1})}};
  };
  return prepared_dataset(std::move(reader.rows), prepare, inputs);
}

}  // namespace

bool predicts_next_token(const Model& model) {
  const ModelFolder folder(model);
  return std::ranges::any_of(model.graph->inputs(),
                             [](const Value* input) { return input->name.starts_with("past_"); }) ||
         (has_logits(model) && (folder.has_architecture("ForCausalLM") || folder.has_architecture("LMHeadModel")));
}

DatasetPtr text_dataset(const std::vector<FileGroup>& groups, const Model& model, const std::vector<ModelInput>& inputs,
                        const ModelFolder& tokenizer_folder, const InputSettings& settings) {
  const ModelInput& input = *text_input(inputs);
  TextReader reader(model, input, settings);
  for (const FileGroup& group : groups) in_file(quote(group.path), [&] { reader.read(group); });
  reader.drop_partial_labels();
  if (input.dtype() == DType::string) return string_dataset(reader, input, inputs);

  const int64_t fixed = input.rank() > 1 ? input.dim(input.rank() - 1).size : -1;
  const int64_t positions = ModelFolder(model).max_positions();
  int64_t longest = settings.max_tokens > 0 ? settings.max_tokens : fixed > 0 ? fixed : kDefaultMaxTokens;
  for (const int64_t limit : {fixed, positions}) longest = limit > 0 ? std::min(longest, limit) : longest;
  const Json request = {{"job", "text"},
                        {"path", find_tokenizer(tokenizer_folder, groups[0].path)},
                        {"longest", longest},
                        {"pad_to", std::max<int64_t>(fixed, 0)},
                        {"texts", std::move(reader.texts)}};
  Processor::Reply reply = Processor::shared()->ask(request);
  if (reply.facts.contains("refused")) {
    const PreparedRow& row = reader.rows.at(reply.facts["refused"].get<size_t>());
    throw InputError(quote(row.file), row.place, ": ", printable(reply.facts["why"].get<std::string>()));
  }
  std::vector<PreparedRow> windows;
  for (size_t record = 0; record < reader.rows.size(); ++record) {
    const int64_t count = reply.facts["windows"][record];
    for (int64_t window = 0; window < count; ++window) {
      windows.push_back(reader.rows[record]);
      if (count > 1) windows.back().place += cat(", window ", window);
    }
  }
  return prepared_dataset(
      std::move(windows), [samples = std::move(reply.samples)](size_t row) { return samples[row]; }, inputs);
}

}  // namespace mpconvert
