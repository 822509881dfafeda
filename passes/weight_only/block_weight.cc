#include "passes/weight_only/block_weight.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "core/cast.h"
#include "core/error.h"
#include "core/mapped_file.h"
#include "passes/weight_only/input_correlation.h"

namespace mpconvert {
namespace {

// The file is unlinked before it is filled, so nothing is left behind however the process ends.
Weight spill(const Tensor& tensor) {
  constexpr size_t kLeastSpilled = 1 << 18;
  if (tensor.byte_size() < kLeastSpilled) return tensor;
  const char* variable = std::getenv("TMPDIR");
  const std::string folder = variable && *variable ? variable : "/tmp";
  std::string path = folder + "/mpconvert-XXXXXX";
  const auto fail = [&] {
    throw SystemError("can't keep quantized weights in ", quote(folder), " (set TMPDIR): ", std::strerror(errno));
  };
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) fail();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  const bool sized = ftruncate(descriptor, static_cast<off_t>(tensor.byte_size())) == 0;
  const auto file = sized ? MappedFile::open(path) : nullptr;
  unlink(path.c_str());
  if (!file) fail();
  for (size_t done = 0; done < tensor.byte_size();) {
    const ssize_t written = write(descriptor, tensor.bytes() + done, tensor.byte_size() - done);
    if (written < 0 && errno != EINTR) fail();
    done += written > 0 ? written : 0;
  }
  return Weight::mapped(tensor.dtype(), tensor.shape(), file, 0);
}

BlockWeight round_now(const Weight& source, const MatrixLayout& layout, const BlockFormat& format,
                      const std::vector<float>& importance, const InputCorrelation* inputs) {
  const BlockTensors parts = quantize_blocks(cast(source.load(), DType::fp32), layout, format, importance, inputs);
  return {format, spill(parts.codes), spill(parts.scales),
          format.symmetric ? std::nullopt : std::optional(spill(parts.zero_points))};
}

}  // namespace

BlockWeight BlockWeight::deferred(const Weight& source, const MatrixLayout& layout, const BlockFormat& format,
                                  const std::vector<float>& importance) {
  struct Cache {
    std::mutex mutex;
    std::optional<BlockWeight> rounded;
  };
  const auto rounded = [=, cache = std::make_shared<Cache>()] {
    const std::lock_guard lock(cache->mutex);
    if (!cache->rounded) cache->rounded = round_now(source, layout, format, importance, nullptr);
    return *cache->rounded;
  };
  const Shape per_block = layout.stored_shape(layout.blocks(format));
  BlockWeight result{
      format, Weight::deferred(format.dtype, layout.stored_shape(layout.depth), [=] { return rounded().codes.load(); }),
      Weight::deferred(DType::fp32, per_block, [=] { return rounded().scales.load(); })};
  if (!format.symmetric) {
    result.zero_points = Weight::deferred(format.dtype, per_block, [=] { return rounded().zero_points->load(); });
  }
  return result;
}

BlockWeight BlockWeight::compensated(const Weight& source, const MatrixLayout& layout, const BlockFormat& format,
                                     const InputCorrelation& inputs) {
  return round_now(source, layout, format, inputs.importance(), &inputs);
}

}  // namespace mpconvert
