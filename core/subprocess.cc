#include "core/subprocess.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>

#include "core/function_ref.h"
#include "core/log.h"

namespace mpconvert {
namespace {

// Nothing of ours runs after a SIGKILL, so a shell watches over each child. It is told the child's session, and kills
// that when its input ends: when we close it, or die. The search finds process groups that were split off, as by
// `timeout`. If we die before we can tell it, it knows the child by the socket on its input, whose inode is $1.
constexpr const char* kWatchdogScript = R"sh(if ! read -r session; then
  input=$(command -p find /proc/[0-9]*/fd/0 -lname "socket:?$1?" -print -quit)
  [ -n "$input" ] && read -r line <"${input%/fd/0}/stat" || exit
  set -- ${line##*) } && session=$4
fi
read -r _
kill -s KILL -- "-$session"
for stat in $(command -p grep -lsE "\) . [0-9]+ [0-9]+ $session " /proc/[0-9]*/stat); do
  read -r line <"$stat" && set -- ${line##*) } && kill -s KILL -- "-$3"
done)sh";

// A shell gives this plus the signal that ended its command.
constexpr int kShellSignalBase = 128;
constexpr std::array kSignalsFromOutside{SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU};

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }
  void reset(int number = -1) {
    if (number_ >= 0) close(number_);
    number_ = number;
  }
  int get() const { return number_; }

 private:
  int number_ = -1;
};

void require_uv(int result) {
  if (result < 0) throw SystemError("can't start a child process: ", uv_strerror(result));
}

// A socket, unlike a pipe, can be written to without the risk of SIGPIPE.
void connect_sockets(Descriptor& ours, Descriptor& theirs) {
  std::array<int, 2> ends{};
  require_uv(uv_socketpair(SOCK_STREAM, 0, ends.data(), 0, 0));
  ours.reset(ends[0]);
  theirs.reset(ends[1]);
}

struct Process {
  uv_process_t handle{};
  bool is_running = false;
  int exit_code = 0, signal_number = 0;

  // In a session of its own. A negative descriptor is /dev/null. Gives libuv's result.
  int spawn(uv_loop_t& loop, const std::vector<std::string>& command, const std::array<int, 3>& streams) {
    std::vector<char*> arguments;
    for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    std::array<uv_stdio_container_t, 3> stdio{};
    for (size_t i = 0; i < stdio.size(); ++i)
      stdio[i] = {streams[i] < 0 ? UV_IGNORE : UV_INHERIT_FD, {.fd = streams[i]}};
    const auto on_exit = [](uv_process_t* ended, int64_t code, int number) {
      auto& process = *static_cast<Process*>(ended->data);
      process.is_running = false;
      process.exit_code = static_cast<int>(code);
      process.signal_number = number;
    };
    const uv_process_options_t options{.exit_cb = on_exit,
                                       .file = arguments[0],
                                       .args = arguments.data(),
                                       .flags = UV_PROCESS_DETACHED,
                                       .stdio_count = stdio.size(),
                                       .stdio = stdio.data()};
    handle.data = this;
    const int result = uv_spawn(&loop, &handle, &options);
    is_running = result == 0;
    return result;
  }
};

// Keeps the end of what is printed into a pipe.
class OutputTail {
 public:
  void open(uv_loop_t& loop, Descriptor& writing_end) {
    std::array<int, 2> ends{};
    require_uv(uv_pipe(ends.data(), UV_NONBLOCK_PIPE, 0));
    writing_end.reset(ends[1]);
    uv_pipe_init(&loop, &pipe_, 0);
    pipe_.data = this;
    require_uv(uv_pipe_open(&pipe_, ends[0]));
    const auto lend = [](uv_handle_t* pipe, size_t /*wanted*/, uv_buf_t* buffer) {
      *buffer = uv_buf_init(static_cast<OutputTail*>(pipe->data)->buffer_.data(), kKeptBytes);
    };
    const auto keep = [](uv_stream_t* pipe, ssize_t length, const uv_buf_t* buffer) {
      std::string& text = static_cast<OutputTail*>(pipe->data)->text_;
      text.append(buffer->base, std::max<ssize_t>(length, 0));
      text.erase(0, text.size() - std::min(text.size(), kKeptBytes));
    };
    require_uv(uv_read_start(reinterpret_cast<uv_stream_t*>(&pipe_), lend, keep));
  }

  const std::string& text() const { return text_; }
  // The last that is not blank, without the white space around it.
  std::string last_line() const {
    constexpr std::string_view kSpace = " \t\r\n";
    std::string_view text = std::string_view(text_).substr(0, text_.find_last_not_of(kSpace) + 1);
    text.remove_prefix(text.find_last_of("\r\n") + 1);
    return std::string(text.substr(std::min(text.find_first_not_of(kSpace), text.size())));
  }

 private:
  static constexpr size_t kKeptBytes = 4096;

  uv_pipe_t pipe_{};
  std::array<char, kKeptBytes> buffer_{};
  std::string text_;
};

}  // namespace

struct Subprocess::State {
  std::string name, timeout_option;
  double timeout = INFINITY, deadline = INFINITY;
  uv_loop_t loop{};
  uv_timer_t timer{};
  uv_poll_t poller{};
  bool is_ready = false;
  Process child, watchdog;
  Descriptor channel, lifeline;
  OutputTail output, errors;

  explicit State(std::string child_name) : name(std::move(child_name)) {
    require_uv(uv_loop_init(&loop));
    uv_timer_init(&loop, &timer);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (child.is_running) uv_kill(-child.handle.pid, SIGKILL);
    lifeline.reset();
    // A child that is stuck in a driver outlasts even SIGKILL.
    constexpr double kSecondsToDie = 10;
    run_until([&] { return !child.is_running && !watchdog.is_running; }, now_seconds() + kSecondsToDie);
    uv_walk(&loop, [](uv_handle_t* handle, void* /*unused*/) { uv_close(handle, nullptr); }, nullptr);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
  }

  // False if `end` came first.
  bool run_until(FunctionRef<bool()> is_done, double end) {
    // libuv learns of an exit by this signal, which whoever started us may have left blocked.
    sigset_t exits, earlier;
    sigemptyset(&exits);
    sigaddset(&exits, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &exits, &earlier);
    constexpr double kLongestWait = 3600;
    for (double left = 0; !is_done() && (left = std::min(end - now_seconds(), kLongestWait)) > 0;) {
      uv_update_time(&loop);
      uv_timer_start(&timer, [](uv_timer_t* /*timer*/) {}, static_cast<uint64_t>(std::ceil(1000 * left)), 0);
      uv_run(&loop, UV_RUN_ONCE);
    }
    pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
    return is_done();
  }

  void await(FunctionRef<bool()> is_done) {
    if (run_until(is_done, deadline)) return;
    throw ChildHung(name, " hung: there was no answer in ", timeout, " s (see ", timeout_option, ')');
  }

  void await_exit() {
    await([&] { return !child.is_running; });
    uv_run(&loop, UV_RUN_NOWAIT);  // for its last words
  }

  [[noreturn]] void fail() {
    await_exit();
    const int number = child.signal_number ? child.signal_number : child.exit_code - kShellSignalBase;
    if (std::ranges::count(kSignalsFromOutside, number) > 0) {
      throw SystemError(name, " was stopped from outside (", strsignal(number), ')',
                        number == SIGKILL ? "; the machine may be out of memory" : "");
    }
    const std::string words = printable(errors.last_line());
    throw ChildFailed(child.signal_number ? strsignal(child.signal_number) : cat("exit ", child.exit_code),
                      words.empty() ? "" : ": ", words);
  }

  // Repeats a send() or recv() until it moves some bytes.
  size_t transfer(uv_poll_event event, FunctionRef<ssize_t()> attempt) {
    while (true) {
      const ssize_t moved = TEMP_FAILURE_RETRY(attempt());
      if (moved > 0) return moved;
      // A descendant may hold the channel open, so the child's end does not always show there.
      if (moved == 0 || errno != EAGAIN || !child.is_running) fail();
      is_ready = false;
      uv_poll_start(&poller, event, [](uv_poll_t* ready, int /*status*/, int /*events*/) {
        static_cast<State*>(ready->data)->is_ready = true;
        uv_poll_stop(ready);
      });
      await([&] { return is_ready || !child.is_running; });
    }
  }
};

Subprocess::Subprocess(std::string name, const std::vector<std::string>& command, Replies replies)
    : state_(std::make_unique<State>(std::move(name))) {
  State& state = *state_;
  Descriptor watched, channel, output, errors;
  connect_sockets(state.lifeline, watched);
  connect_sockets(state.channel, channel);
  struct stat socket{};
  fstat(channel.get(), &socket);
  require_uv(state.watchdog.spawn(state.loop, {"/bin/sh", "-c", kWatchdogScript, "sh", cat(socket.st_ino)},
                                  {watched.get(), -1, -1}));
  require_uv(uv_poll_init(&state.loop, &state.poller, state.channel.get()));
  state.poller.data = &state;
  state.errors.open(state.loop, errors);
  if (replies == Replies::on_input) state.output.open(state.loop, output);
  const int result = state.child.spawn(
      state.loop, command, {channel.get(), replies == Replies::on_input ? output.get() : channel.get(), errors.get()});
  if (result == UV_ENOMEM || result == UV_EAGAIN || result == UV_EMFILE) require_uv(result);
  if (result < 0) throw InputError("can't start ", quote(command[0]), ": ", std::strerror(-result));
  const std::string session = cat(state.child.handle.pid, '\n');
  send(state.lifeline.get(), session.data(), session.size(), MSG_NOSIGNAL);
}

Subprocess::~Subprocess() = default;

void Subprocess::set_timeout(double seconds, std::string_view option) {
  state_->timeout = seconds;
  state_->deadline = now_seconds() + seconds;
  state_->timeout_option = option;
}

void Subprocess::write(std::string_view bytes) {
  const auto attempt = [&] { return send(state_->channel.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); };
  while (!bytes.empty()) bytes.remove_prefix(state_->transfer(UV_WRITABLE, attempt));
}

void Subprocess::read(void* out, size_t length) {
  size_t done = 0;
  const auto attempt = [&] { return recv(state_->channel.get(), static_cast<char*>(out) + done, length - done, 0); };
  while (done < length) done += state_->transfer(UV_READABLE, attempt);
}

std::string Subprocess::read_line() {
  std::string line;
  std::array<char, 1 << 14> buffer{};
  const auto peek = [&] { return recv(state_->channel.get(), buffer.data(), buffer.size(), MSG_PEEK); };
  while (!line.ends_with('\n')) {
    // A child that prints without end never makes us wait.
    if (now_seconds() > state_->deadline) state_->await([] { return false; });
    const size_t available = state_->transfer(UV_READABLE, peek);
    const size_t length = std::min(std::string_view(buffer.data(), available).find('\n'), available - 1) + 1;
    read(buffer.data(), length);
    line.append(buffer.data(), length);
  }
  line.pop_back();
  return line;
}

const std::string& Subprocess::errors() const { return state_->errors.text(); }

std::string Subprocess::finish() {
  shutdown(state_->channel.get(), SHUT_WR);
  state_->await_exit();
  if (state_->child.exit_code != 0 || state_->child.signal_number != 0) state_->fail();
  return state_->output.last_line();
}

}  // namespace mpconvert
