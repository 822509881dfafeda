// DFT, STFT and MelWeightMatrix. The window operators run through their function bodies.
#include <algorithm>
#include <cmath>
#include <complex>

#include "core/parallel.h"
#include "kernels/arguments.h"
#include "kernels/movement/copy.h"

namespace mpconvert {
namespace {

using Complex = std::complex<double>;

// Cooley and Tukey's transform for any length, split by the smallest prime factor.
class Fourier {
 public:
  Fourier(int64_t length, bool inverse) : roots_(length) {
    for (int64_t k = 0; k < length; ++k) {
      roots_[k] = std::polar(1.0, (inverse ? 2 : -2) * M_PI * static_cast<double>(k) / static_cast<double>(length));
    }
  }

  // `scratch` is as long as the others.
  void operator()(const Complex* in, Complex* out, Complex* scratch) const {
    transform(in, 1, std::ssize(roots_), out, scratch);
  }

 private:
  void transform(const Complex* in, int64_t stride, int64_t length, Complex* out, Complex* scratch) const {
    int64_t radix = 2;
    while (radix < length && length % radix != 0) ++radix;
    if (radix >= length) {
      for (int64_t i = 0; i < length; ++i) scratch[i] = in[i * stride];
      radix = length;
    } else {
      const int64_t part = length / radix;
      for (int64_t i = 0; i < radix; ++i) transform(in + i * stride, stride * radix, part, scratch + i * part, out);
    }
    const int64_t part = length / radix;
    for (int64_t k = 0, within = 0; k < length; ++k, within = within + 1 == part ? 0 : within + 1) {
      Complex sum = scratch[within];
      for (int64_t i = 1, turn = k; i < radix; ++i, turn += turn + k < length ? k : k - length) {
        sum += scratch[i * part + within] * roots_[turn * stride];
      }
      out[k] = sum;
    }
  }

  std::vector<Complex> roots_;
};

// The last axis of `x` holds a real part, and perhaps an imaginary one.
Tensor transform_axis(const Tensor& x, size_t axis, int64_t length, bool inverse, bool one_sided) {
  const int64_t parts = x.dim(-1), out_parts = inverse && one_sided ? 1 : 2;
  if (parts < 1 || parts > 2 || axis + 1 == x.shape().size()) throw InputError(x, " has no signal along axis ", axis);
  if (checked_extent(length, "length") < 1)
    throw InputError("the transform's length must be positive, but is ", length);
  const AxisView view(x.shape(), axis);
  const int64_t columns = view.inner / parts, half = length / 2 + 1, kept = one_sided && !inverse ? half : length;
  Shape shape = x.shape();
  shape[axis] = kept;
  shape.back() = out_parts;
  Tensor y(DType::fp64, std::move(shape));
  const Tensor wide = cast(x, DType::fp64);
  const Fourier fourier(length, inverse);
  parallel_for(view.outer * columns, grain_for(32 * length), [&](int64_t begin, int64_t end) {
    std::vector<Complex> signal(length), spectrum(length), scratch(length);
    for (int64_t run = begin; run < end; ++run) {
      const double* in = wide.data<double>() + run / columns * view.length * view.inner + run % columns * parts;
      for (int64_t i = 0; i < std::min(length, view.length); ++i)
        signal[i] = {in[i * view.inner], parts == 2 ? in[i * view.inner + 1] : 0};
      for (int64_t i = half; inverse && one_sided && i < length; ++i) signal[i] = std::conj(signal[length - i]);
      fourier(signal.data(), spectrum.data(), scratch.data());
      double* out = y.mutable_data<double>() + (run / columns * kept * columns + run % columns) * out_parts;
      for (int64_t i = 0; i < kept; ++i, out += columns * out_parts) {
        const Complex value = inverse ? spectrum[i] / static_cast<double>(length) : spectrum[i];
        out[0] = value.real();
        if (out_parts == 2) out[1] = value.imag();
      }
    }
  });
  return y;
}

Kernel dft(Setup& setup) {
  return [default_axis = setup.opset() < 20 ? setup.integer("axis", 1) : -2, inverse = setup.integer("inverse", 0) != 0,
          one_sided = setup.integer("onesided", 0) != 0](Call& call) {
    const Tensor& x = call.input(0);
    const size_t axis = normalize_axis(integer_input(call, 2, default_axis), x.rank());
    const int64_t length = integer_input(call, 1, inverse && one_sided ? 2 * (x.shape()[axis] - 1) : x.shape()[axis]);
    call.set(0, cast(transform_axis(x, axis, length, inverse, one_sided), x.dtype()));
  };
}

Kernel stft(Setup& setup) {
  return [one_sided = setup.integer("onesided", 1) != 0](Call& call) {
    const Tensor &input = call.input(0), *window = call.optional(2);
    // PyTorch's exporter leaves out the last axis of a real signal.
    const Tensor x = cast(input.rank() == 2 ? input.reshaped({input.dim(0), input.dim(1), 1}) : input, DType::fp64);
    require_rank(x, 3, "the signal");
    const int64_t samples = x.dim(1), parts = x.dim(2), step = checked_extent(to_integer(call.input(1)), "frame_step");
    const int64_t length = integer_input(call, 3, window ? window->size() : samples);
    if (step < 1 || length < 1 || length > samples)
      throw InputError(input, " has no frames of ", length, " every ", step);
    const Shape shape = {x.dim(0), (samples - length) / step + 1, length, parts};
    Tensor frames(DType::fp64, shape);
    copy_block(shape, x, {0, {samples * parts, std::min(step, samples) * parts, parts, 1}}, frames,
               {0, strides_of(shape)});
    if (window) {
      require_shape(*window, {length}, "the window");
      const Tensor weights = cast(*window, DType::fp64);
      for (int64_t i = 0; i < frames.size(); ++i)
        frames.mutable_data<double>()[i] *= weights.data<double>()[i / parts % length];
    }
    call.set(0, cast(transform_axis(frames, 2, length, false, one_sided), input.dtype()));
  };
}

Kernel mel_weight_matrix(Setup& setup) {
  return [dtype = dtype_attribute(setup, "output_datatype", DType::fp32)](Call& call) {
    const int64_t bands = to_integer(call.input(0)), length = to_integer(call.input(1)), bins = length / 2 + 1;
    Tensor y = Tensor::zeros(DType::fp64, {bins, bands});
    const auto mel = [&](size_t input) { return 2595 * std::log10(1 + to_number(call.input(input)) / 700); };
    const double rate = to_number(call.input(2)), low = mel(3), step = (mel(4) - low) / static_cast<double>(bands + 2);
    const auto edge = [&](int64_t index) {
      const double hertz = 700 * (std::pow(10, (low + step * static_cast<double>(index)) / 2595) - 1);
      const double bin = std::floor((static_cast<double>(length) + 1) * hertz / rate);
      if (!(bin >= 0 && bin < static_cast<double>(bins))) throw InputError(hertz, " Hz lies outside the spectrum");
      return bin;
    };
    for (int64_t band = 0; band < bands; ++band) {
      const double left = edge(band), centre = edge(band + 1), right = edge(band + 2);
      for (auto bin = static_cast<int64_t>(left); bin <= static_cast<int64_t>(right); ++bin) {
        const auto at = static_cast<double>(bin);
        y.mutable_data<double>()[bin * bands + band] = at == centre  ? 1
                                                       : at < centre ? (at - left) / (centre - left)
                                                                     : (right - at) / (right - centre);
      }
    }
    call.set(0, cast(y, dtype));
  };
}

constexpr Operator kFourierRows[] = {{"DFT", dft}, {"MelWeightMatrix", mel_weight_matrix}, {"STFT", stft}};

}  // namespace

OperatorRows fourier_operators() { return kFourierRows; }

}  // namespace mpconvert
