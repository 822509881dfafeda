#include "runtime/ort/remote_python.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "core/hash.h"
#include "core/log.h"
#include "core/patience.h"
#include "graph/model_pieces.h"

namespace mpconvert {

extern const char* const kSupervisorScript;
extern const char* const kWorkerScript;

namespace {

constexpr std::string_view kGreeting = "mpconvert's runner:", kFragileBytes{"\n\r\0\x1a\xff", 5};
// The supervisor shows life several times a second, but a login or a stalled link can take this long.
constexpr double kLongestSilence = 120, kSecondsToCleanUp = 10;
constexpr size_t kLongestBanner = 1 << 16, kBytesAtOnce = 1 << 16;

// An interactive Python runs a line as soon as it has it, and leaves the rest of its input unread. Whatever happens, it
// must not prompt for another. A module in the current folder must not stand in for the library's.
std::string first_line() {
  std::string hex;
  for (const unsigned char byte : std::string_view(kSupervisorScript))
    hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return cat(R"(exec("import os, sys\ntry:\n assert sys.version_info >= (3, 8), 'its Python is older than 3.8'\n)",
             R"( sys.path[:] = filter(None, sys.path)\n exec(bytes.fromhex(')", hex,
             R"('), {'__name__': '__main__'})\n os._exit(0)\nexcept BaseException as error:\n)",
             R"py( os.write(2, ('\\n%s: %s' % (type(error).__name__, error)).encode())\nfinally:\n os._exit(1)"))py",
             '\n');
}

// ssh, docker and most other programs give the cause a line or two before their last.
std::string explain(const std::exception& error, const Subprocess& child) {
  constexpr size_t kLinesOfCause = 3;
  std::vector<std::string> lines;
  std::istringstream printed(child.errors());
  for (std::string line; std::getline(printed, line);) {
    line.erase(0, line.find_first_not_of("> \t\r"));  // Python's prompt
    if (!line.empty()) lines.push_back(printable(line.substr(0, line.find('\r'))));
  }
  lines.erase(lines.begin(), lines.end() - std::min<ptrdiff_t>(kLinesOfCause, std::ssize(lines)));
  std::string message = error.what();
  if (dynamic_cast<const ChildFailed*>(&error)) message = message.substr(0, message.find(':'));
  return lines.empty() ? message : cat(message, ": ", join(lines, " / "));
}

}  // namespace

struct RemotePython::Shipment {
  std::vector<FileInPieces> files;
  std::vector<std::vector<Extent>> extents;  // of each file
  std::vector<std::string_view> new_pieces;
};

std::shared_ptr<RemotePython> RemotePython::shared(const std::string& command) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<RemotePython>> connections;
  if (command.empty()) return nullptr;
  const std::lock_guard lock(mutex);
  std::shared_ptr<RemotePython> connection = connections[command].lock();
  if (!connection) connections[command] = connection = std::make_shared<RemotePython>(command);
  return connection;
}

RemotePython::RemotePython(std::string command)
    : command_(std::move(command)),
      channel_([this](void* data, size_t size, bool sends) { transfer(data, size, sends); }) {
  // These arguments need no quoting, so they survive any number of shells on the way.
  const std::string script = command_.substr(0, command_.find_last_not_of(" \t\r\n") + 1) + " -B -q -i";
  child_ = std::make_unique<Subprocess>("it", std::vector<std::string>{"/bin/sh", "-c", script},
                                        Subprocess::Replies::on_output);
  try {
    await_greeting();
    channel_.send(std::string_view(kWorkerScript));
  } catch (const Error& error) {
    throw InputError("--runner ", quote(command_), " starts no Python that can be used: ", explain(error, *child_));
  }
}

RemotePython::~RemotePython() {
  if (!child_) return;
  try {
    child_->set_timeout(kSecondsToCleanUp, "--runner");
    child_->finish();
  } catch (const Error& error) {
    log_detail(cat("the runner did not end in order: ", error.what()));
  }
}

void RemotePython::await_greeting() {
  child_->set_timeout(command_patience(patience_without_pace(kLongestSilence)), "--command-timeout");
  child_->write(first_line());
  std::string printed;
  while (!printed.ends_with(kGreeting)) {
    if (printed.size() == kLongestBanner) throw Error("it prints on and on");
    printed += '\0';
    child_->read(&printed.back(), 1);
  }
  printed.resize(kFragileBytes.size());
  child_->read(printed.data(), printed.size());
  if (printed != kFragileBytes) throw Error("its output is changed on the way, as by a terminal; drop any -t");
}

// The limit is on silence, not on the time that a large model takes on a slow link.
void RemotePython::transfer(void* data, size_t size, bool sends) {
  for (size_t done = 0; done < size; done += kBytesAtOnce) {
    char* part = static_cast<char*>(data) + done;
    const size_t length = std::min(size - done, kBytesAtOnce);
    child_->set_timeout(command_patience(patience_without_pace(kLongestSilence)), "--command-timeout");
    sends ? child_->write({part, length}) : child_->read(part, length);
  }
}

RemotePython::Shipment RemotePython::pack(const std::string& path) {
  Shipment shipment;
  if (!path.empty()) shipment.files = cut_at_weights(path);
  for (const FileInPieces& file : shipment.files) {
    std::vector<Extent>& extents = shipment.extents.emplace_back();
    for (const std::string_view piece : file.pieces) {
      Sha256 hash;
      hash.update(piece);
      file.file->release(piece.data() - file.file->bytes().data(), piece.size());
      const auto [entry, is_new] = stored_.try_emplace(hash.finish(), store_size_, piece.size());
      extents.push_back(entry->second);
      if (!is_new) continue;
      shipment.new_pieces.push_back(piece);
      store_size_ += piece.size();
    }
  }
  return shipment;
}

RemotePython::Reply RemotePython::ask(uint64_t worker, std::string_view request, double seconds,
                                      const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (!child_) throw SystemError(why_lost_);
  const Shipment shipment = pack(path);
  try {
    channel_.send(worker, seconds, shipment.new_pieces, shipment.files.size());
    for (size_t at = 0; at < shipment.files.size(); ++at) {
      const std::string& location = shipment.files[at].location;
      channel_.send(location.empty() ? std::string(kModelName) : location, shipment.extents[at]);
    }
    channel_.send(request);
    Outcome outcome = Outcome::busy;
    while (outcome == Outcome::busy) outcome = channel_.receive<Outcome>();
    if (outcome > Outcome::stopped) throw Error("something else prints on its standard output");
    return {outcome, channel_.receive<std::string>()};
  } catch (const std::exception& error) {
    why_lost_ = cat("the connection to --runner ", quote(command_), " was lost: ", explain(error, *child_));
    child_.reset();
    throw SystemError(why_lost_);
  }
}

}  // namespace mpconvert
