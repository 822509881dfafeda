#include "core/file_kind.h"

#include <array>
#include <filesystem>

#include "core/mapped_file.h"
#include "core/text.h"

namespace mpconvert {
namespace {

using namespace std::string_view_literals;

struct FileSignature {
  size_t offset;
  std::string_view magic, meaning;
};

constexpr std::string_view kWebPage = "a web page; download the file itself, not the page that shows it";
constexpr std::string_view kPickle =
    "a Python pickle or PyTorch checkpoint, which is never loaded; export it from Python";
constexpr std::string_view kCompressed = "a compressed archive; unpack it first";
constexpr std::string_view kUtf16 = "UTF-16 text; save it as UTF-8";

constexpr std::array kSignatures{
    FileSignature{0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the file itself"},
    FileSignature{0, "/annex/objects/", "a git-annex pointer; run `git annex get` to fetch the file itself"},
    FileSignature{0, "\x80\x02", kPickle},
    FileSignature{0, "\x80\x03", kPickle},
    FileSignature{0, "\x80\x04", kPickle},
    FileSignature{0, "\x80\x05", kPickle},
    FileSignature{0, "\x1f\x8b", kCompressed},
    FileSignature{0, "\x28\xb5\x2f\xfd", kCompressed},
    FileSignature{0, "\xfd\x37zXZ", kCompressed},
    FileSignature{0, "BZh", kCompressed},
    FileSignature{257, "ustar", "a tar archive; unpack it first"},
    FileSignature{0, "\x89HDF", "an HDF5 or Keras file; export it from Python"},
    FileSignature{0, "GGUF", "a GGUF model; export the original model to ONNX"},
    FileSignature{4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
    FileSignature{4, "ORTM", "a model in ONNX Runtime's own format; use the .onnx file that it was made from"},
    FileSignature{0, "\x93NUMPY", "a NumPy array"},
    FileSignature{8, "{\"", "a safetensors file, which holds arrays but no graph"},
    FileSignature{0, "\x89PNG", "a PNG picture"},
    FileSignature{0, "\xff\xd8\xff", "a JPEG picture"},
    FileSignature{0, "GIF8", "a GIF picture"},
    FileSignature{8, "WEBP", "a WebP picture"},
    FileSignature{0, "\xff\xfe", kUtf16},
    FileSignature{0, "\xfe\xff", kUtf16},
    FileSignature{0, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv,
                  "blank at its start, as after an unfinished download; fetch it again"},
};

std::string_view recognize(std::string_view bytes) {
  if (bytes.empty()) return "empty; save or download it again";
  const std::string_view head = bytes.substr(0, 1024);
  if (head.starts_with("PK\3\4")) {
    return head.find("data.pkl") != std::string_view::npos
               ? "a PyTorch checkpoint; export the model with torch.onnx.export, and arrays with numpy.savez"
               : "a zip archive; unpack it first";
  }
  for (const FileSignature& signature : kSignatures) {
    if (head.size() > signature.offset && head.substr(signature.offset).starts_with(signature.magic)) {
      return signature.meaning;
    }
  }
  const size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const std::string text = first == std::string_view::npos ? "" : lower_case(head.substr(first));
  if (text.starts_with("<!doctype") || text.starts_with("<html") || text.starts_with("<head")) return kWebPage;
  if (text.starts_with("<?xml")) return "XML text, such as a server's error message or an OpenVINO model";
  if (text.starts_with("{\"") || text.starts_with("{\n") || text.starts_with("{\r")) return "JSON text";
  return {};
}

}  // namespace

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::string mistaken_file(std::string_view bytes) {
  const std::string_view meaning = recognize(bytes);
  return meaning.empty() ? "" : cat("it is ", meaning);
}

std::string wrong_format(const std::string& path, std::string_view expected) {
  const std::string mistake = mistaken_file(MappedFile::open(path)->bytes());
  return mistake.empty() ? cat("it is not ", expected) : cat("expected ", expected, ", but ", mistake);
}

}  // namespace mpconvert
