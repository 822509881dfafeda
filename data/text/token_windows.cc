#include "data/text/token_windows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mpconvert {
namespace {

// Tokenizing this much takes a fraction of the time that Python needs to start.
constexpr size_t kCheapBytes = 128'000;
// Up to this many times the text that is used is tokenized, for the sake of exact windows.
constexpr double kSpareFactor = 4;
constexpr size_t kLongestWhole = 16'000;

bool is_excerpted(const Passage& passage) {
  return passage.kind == Passage::Kind::running ||
         (passage.kind == Passage::Kind::text && passage.text.size() > kLongestWhole);
}

Json as_request(const Passage& passage) {
  switch (passage.kind) {
    case Passage::Kind::pair:
      return {{"text", passage.text}, {"pair", passage.second}};
    case Passage::Kind::chat:
      return {{"chat", parse_json_text(passage.text)}};
    case Passage::Kind::running:
      return {{"running", passage.text}};
    case Passage::Kind::text:
      break;
  }
  return {{"text", passage.text}};
}

// The space before the word at `offset`. In a script without spaces, the start of the character.
size_t word_boundary(std::string_view text, size_t offset) {
  constexpr size_t kLongestWord = 32;
  if (offset == 0 || offset >= text.size()) return std::min(offset, text.size());
  const size_t from = offset - std::min(offset, kLongestWord);
  const size_t space = text.substr(from, offset + 1 - from).find_last_of(" \n");
  if (space != std::string_view::npos) return from + space;
  while (offset > 0 && (static_cast<unsigned char>(text[offset]) & 0xc0) == 0x80) --offset;
  return offset;
}

std::string whole_words(std::string_view text, size_t offset, size_t length) {
  const size_t start = word_boundary(text, offset);
  return std::string(text.substr(start, word_boundary(text, offset + length) - start));
}

int64_t token_count(const Feed& window) {
  const auto mask = window.at("attention_mask").values<int64_t>();
  return std::accumulate(mask.begin(), mask.end(), int64_t{0});
}

}  // namespace

TokenWindows::TokenWindows(std::vector<Passage> passages, WindowSettings settings,
                           std::function<std::string(size_t)> place)
    : passages_(std::move(passages)),
      settings_(std::move(settings)),
      place_(std::move(place)),
      counts_(passages_.size(), 1) {
  size_t total_bytes = 0;
  for (const Passage& passage : passages_) total_bytes += passage.text.size() + passage.second.size();
  std::vector<size_t> counted(passages_.size());
  std::iota(counted.begin(), counted.end(), 0);
  if (settings_.most_used > 0 && total_bytes > kCheapBytes) counted = estimate_counts(total_bytes);
  tokenize_whole(counted);
  for (const size_t passage : counted) counts_[passage] = whole_[passage].size();
  if (counted.size() == passages_.size()) processor_.reset();
}

// Returns the passages that are worth counting exactly.
std::vector<size_t> TokenWindows::estimate_counts(size_t total_bytes) {
  const double window_bytes = measure_window_bytes(total_bytes);
  // Half as much again, so that the windows of neighbouring excerpts seldom overlap.
  excerpt_bytes_ = static_cast<size_t>(1.5 * window_bytes) + 1;
  std::vector<size_t> all, long_ones;
  size_t windows = 0, long_bytes = 0;
  for (size_t index = 0; index < passages_.size(); ++index) {
    const Passage& passage = passages_[index];
    const double estimate = static_cast<double>(passage.text.size()) / window_bytes;
    if (passage.kind != Passage::Kind::pair && estimate > 0.5) {
      counts_[index] = is_excerpted(passage) ? std::max<size_t>(passage.text.size() / excerpt_bytes_, 1)
                                             : static_cast<size_t>(std::ceil(estimate));
      long_ones.push_back(index);
      long_bytes += passage.text.size();
    }
    all.push_back(index);
    windows += counts_[index];
  }
  const double share = kSpareFactor * static_cast<double>(settings_.most_used) / static_cast<double>(windows);
  if (share >= 1) return all;
  if (static_cast<double>(long_bytes) > kCheapBytes + share * static_cast<double>(total_bytes)) long_ones.clear();
  return long_ones;
}

// From excerpts at even distances.
double TokenWindows::measure_window_bytes(size_t total_bytes) const {
  constexpr size_t kExcerpts = 32, kExcerptBytes = 512;
  std::string probe;
  size_t start = 0, next = 0;
  for (const Passage& passage : passages_) {
    const size_t end = start + passage.text.size() + passage.second.size();
    for (; next < end; next += total_bytes / kExcerpts) {
      const size_t last_start = passage.text.size() - std::min(passage.text.size(), kExcerptBytes);
      probe += whole_words(passage.text, std::min(next - start, last_start), kExcerptBytes) + ' ';
    }
    start = end;
  }
  const Processor::Reply reply =
      tokenize(Json::array({{{"running", probe}}}), {0}, std::numeric_limits<int32_t>::max());
  return static_cast<double>(probe.size()) / static_cast<double>(token_count(reply.samples.at(0))) *
         static_cast<double>(settings_.longest);
}

Processor::Reply TokenWindows::tokenize(Json texts, const std::vector<size_t>& passages, int64_t longest) const {
  Processor::Reply reply = processor_->ask({{"job", "text"},
                                            {"path", settings_.tokenizer},
                                            {"longest", longest},
                                            {"pad_to", settings_.pad_to},
                                            {"texts", std::move(texts)}});
  if (!reply.facts.contains("refused")) return reply;
  throw InputError(place_(passages.at(reply.facts["refused"].get<size_t>())), ": ",
                   printable(reply.facts["why"].get<std::string>()));
}

void TokenWindows::tokenize_whole(const std::vector<size_t>& passages) {
  Json texts = Json::array();
  for (const size_t passage : passages) texts.push_back(as_request(passages_[passage]));
  Processor::Reply reply = tokenize(std::move(texts), passages, settings_.longest);
  auto first = std::make_move_iterator(reply.samples.begin());
  for (size_t i = 0; i < passages.size(); ++i) {
    const auto count = reply.facts["windows"][i].get<int64_t>();
    whole_[passages[i]].assign(first, first + count);
    first += count;
  }
}

// The excerpt grows until it fills a window.
Feed TokenWindows::window_at(size_t passage, size_t offset) const {
  const std::string& text = passages_[passage].text;
  for (size_t length = excerpt_bytes_;; length *= 2) {
    const size_t start = std::min(offset, text.size() - std::min(length, text.size()));
    const Passage part{passages_[passage].kind, whole_words(text, start, length)};
    const bool is_all = length >= text.size();
    if (!is_all && part.text.find_first_not_of(" \t\n") == std::string::npos) continue;
    Feed window = tokenize(Json::array({as_request(part)}), {passage}, settings_.longest).samples.at(0);
    if (is_all || token_count(window) >= settings_.longest) return window;
  }
}

Feed TokenWindows::load(size_t passage, size_t window) {
  const std::lock_guard lock(mutex_);
  if (!whole_.contains(passage) && is_excerpted(passages_[passage])) {
    const std::pair key(passage, window);
    if (!excerpts_.contains(key)) excerpts_.emplace(key, window_at(passage, window * excerpt_bytes_));
    return excerpts_[key];
  }
  if (!whole_.contains(passage)) tokenize_whole({passage});
  const std::vector<Feed>& windows = whole_[passage];
  return windows[std::min(window, windows.size() - 1)];  // the count may have been an estimate
}

}  // namespace mpconvert
