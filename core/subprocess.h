// Another program, as a child process that we talk to.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

// One channel is the child's standard input and output. Its standard error is kept for messages.
class Subprocess {
 public:
  // The program is looked up on PATH. An InputError that names it if it can't be started.
  explicit Subprocess(const std::vector<std::string>& command);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  // Kills the child if it is still running.
  ~Subprocess();

  // These three give false if the child has closed its end first.
  bool write(std::string_view bytes) const;
  bool read(void* out, size_t length) const;
  bool read_line(std::string& line) const;

  // Ends its input, and returns the last `limit` bytes of what it still prints.
  std::string read_to_end(size_t limit) const;
  // Its exit code, or 128 plus the signal that ended it.
  int wait();
  // The last line that it has printed on standard error.
  std::string last_error_line() const;

 private:
  int process_ = -1, channel_ = -1, errors_ = -1, status_ = 0;
};

// The last line of `text` that is not blank, without the white space around it.
std::string_view last_line(std::string_view text);

}  // namespace mpconvert
