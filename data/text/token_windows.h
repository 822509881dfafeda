// Cuts texts into windows of tokens, and tokenizes little more than the windows that will be used.
#pragma once

#include <functional>
#include <mutex>

#include "data/hugging_face/processor.h"

namespace mpconvert {

// One text, in the form that the tokenizer takes it.
struct Passage {
  enum class Kind : uint8_t {
    text,     // cut into windows, the last of which may be short
    pair,     // truncated to one window
    chat,     // a JSON array of messages; then as a text
    running,  // cut into full windows
  };
  Kind kind = Kind::text;
  std::string text, second;
};

struct WindowSettings {
  std::string tokenizer;  // its folder
  int64_t longest = 0, pad_to = 0;
  size_t most_used = 0;  // how many windows will be loaded; 0 if all may be
};

// If the text is far more than will be used, counting its windows would take longer than all else. Then the counts of
// long passages are estimated from their size, and a window is tokenized when it is first loaded.
class TokenWindows {
 public:
  // `place` names a passage in messages.
  TokenWindows(std::vector<Passage> passages, WindowSettings settings, std::function<std::string(size_t)> place);

  size_t count(size_t passage) const { return counts_[passage]; }
  // Safe to call from several threads.
  Feed load(size_t passage, size_t window);

 private:
  Processor::Reply tokenize(Json texts, const std::vector<size_t>& passages, int64_t longest) const;
  void tokenize_whole(const std::vector<size_t>& passages);
  std::vector<size_t> estimate_counts(size_t total_bytes);
  double measure_window_bytes(size_t total_bytes) const;
  Feed window_at(size_t passage, size_t offset) const;

  std::vector<Passage> passages_;
  WindowSettings settings_;
  std::function<std::string(size_t)> place_;
  std::shared_ptr<Processor> processor_ = Processor::shared();
  std::vector<size_t> counts_;
  size_t excerpt_bytes_ = 0;  // between the windows of a passage that is too long to tokenize whole
  std::mutex mutex_;
  std::map<size_t, std::vector<Feed>> whole_;
  std::map<std::pair<size_t, size_t>, Feed> excerpts_;
};

}  // namespace mpconvert
