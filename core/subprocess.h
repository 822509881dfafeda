// Another program, as a child process that we talk to. This is the only place that starts one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace mpconvert {

// The child did not answer in time.
class ChildHung : public SystemError {
 public:
  using SystemError::SystemError;
};

// The child crashed, or ended with an error or before it had answered. The message is "exit 4: its last words".
class ChildFailed : public Error {
 public:
  using Error::Error;
};

// The child and its descendants are killed when this is destroyed, or when our process ends in whatever way.
// Whatever waits for the child throws ChildHung or ChildFailed, or a SystemError if it was killed from outside.
// One thread may use it at a time.
class Subprocess {
 public:
  // We write to the child's standard input, which is a socket. It replies there, or on its standard output.
  enum class Replies : uint8_t { on_input, on_output };

  // `name` is for messages. The program is looked up on PATH; an InputError if it can't be started.
  Subprocess(std::string name, const std::vector<std::string>& command, Replies replies);
  ~Subprocess();

  // The time for all that follows, up to the next call. `option` is the flag that sets it.
  void set_timeout(double seconds, std::string_view option);

  void write(std::string_view bytes);
  void read(void* out, size_t length);
  std::string read_line();
  // Ends its input, and waits until it has exited with 0. Gives the last line that it has printed.
  std::string finish();
  // The end of what it has printed on its standard error so far.
  const std::string& errors() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mpconvert
