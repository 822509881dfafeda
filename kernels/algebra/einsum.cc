// Einsum, as a chain of batched matrix products from left to right.
#include <algorithm>
#include <cctype>

#include "kernels/arguments.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/movement/copy.h"
#include "kernels/reduction/reduce.h"

namespace mpconvert {
namespace {

// One for each axis: a letter, or a negative number that counts back from the end of the ellipsis.
using Labels = std::vector<int>;

struct Term {
  Tensor tensor;
  Labels labels;
};

int64_t position_of(const Labels& labels, int label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}
bool contains(const Labels& labels, int label) { return position_of(labels, label) < std::ssize(labels); }

Labels joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// One operand's subscripts, with the ellipsis cut out.
struct Subscripts {
  explicit Subscripts(std::string text) : ellipsis(text.find("...")), letters(std::move(text)) {
    if (ellipsis != std::string::npos) letters.erase(ellipsis, 3);
    for (const unsigned char letter : letters) {
      if (!std::isalpha(letter)) throw InputError("the equation has the subscripts ", quote(letters));
    }
  }

  Labels labels(int64_t ellipsis_rank) const {
    Labels result(letters.begin(), letters.end());
    for (int i = 1; ellipsis != std::string::npos && i <= ellipsis_rank; ++i)
      result.insert(result.begin() + ellipsis, -i);
    return result;
  }

  size_t ellipsis;
  std::string letters;
};

// A label that occurs twice selects a diagonal.
Term without_repeats(const Tensor& tensor, const Labels& labels) {
  const Shape all_strides = strides_of(tensor.shape());
  Labels distinct;
  Shape shape, strides;
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    const size_t place = position_of(distinct, labels[axis]);
    if (place == distinct.size()) {
      distinct.push_back(labels[axis]);
      shape.push_back(tensor.shape()[axis]);
      strides.push_back(0);
    }
    if (shape[place] != tensor.shape()[axis]) throw InputError(tensor, " has no diagonal along axis ", axis);
    strides[place] += all_strides[axis];
  }
  return {read_block(tensor, std::move(shape), {0, strides}), distinct};
}

Term summed_to(const Term& term, const Labels& needed) {
  Labels labels;
  Shape shape, summed;
  for (int64_t axis = 0; axis < term.tensor.rank(); ++axis) {
    const bool stays = contains(needed, term.labels[axis]);
    (stays ? shape : summed).push_back(stays ? term.tensor.dim(axis) : axis);
    if (stays) labels.push_back(term.labels[axis]);
  }
  return summed.empty() ? term : Term{sum_over(term.tensor, summed).reshaped(std::move(shape)), labels};
}

Tensor arranged(const Term& term, const Labels& order) {
  std::vector<int64_t> axes;
  for (const int label : order) axes.push_back(position_of(term.labels, label));
  return transpose(term.tensor, axes);
}

Shape sizes_of(const Term& term, const Labels& labels) {
  Shape sizes;
  for (const int label : labels) sizes.push_back(term.tensor.dim(position_of(term.labels, label)));
  return sizes;
}

Shape extended(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

Term contract(Term left, Term right, const Labels& needed, const KernelContext* context) {
  left = summed_to(left, joined(needed, right.labels));
  right = summed_to(right, joined(needed, left.labels));
  Labels batch, rows, depth, columns;
  for (const int label : left.labels)
    (!contains(right.labels, label) ? rows : contains(needed, label) ? batch : depth).push_back(label);
  for (const int label : right.labels) {
    if (!contains(left.labels, label)) columns.push_back(label);
  }
  const Shape row_sizes = sizes_of(left, rows), column_sizes = sizes_of(right, columns);
  const Shape depth_sizes = broadcast_shapes(sizes_of(left, depth), sizes_of(right, depth));
  const auto matrices = [&](const Term& term, const Labels& order, const Shape& first, const Shape& second) {
    const Shape batch_sizes = sizes_of(term, batch);
    return broadcast_to(arranged(term, order), extended(extended(batch_sizes, first), second))
        .reshaped(extended(batch_sizes, {element_count(first), element_count(second)}));
  };
  const Tensor product = matmul(matrices(left, joined(batch, rows, depth), row_sizes, depth_sizes),
                                matrices(right, joined(batch, depth, columns), depth_sizes, column_sizes), context);
  const Shape batch_sizes(product.shape().begin(), product.shape().end() - 2);
  return {product.reshaped(extended(extended(batch_sizes, row_sizes), column_sizes)), joined(batch, rows, columns)};
}

// Without an arrow, the output has the ellipsis, then the letters that occur once, in the alphabet's order.
std::string implied_output(std::string inputs) {
  std::sort(inputs.begin(), inputs.end());
  std::string output = "...";
  for (const char letter : inputs) {
    if (letter != ',' && letter != '.' && std::count(inputs.begin(), inputs.end(), letter) == 1) output += letter;
  }
  return output;
}

Kernel einsum(Setup& setup) {
  std::string equation = setup.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  std::vector<Subscripts> inputs;
  for (size_t start = 0, end; start <= left.size(); start = end + 1) {
    end = std::min(left.find(',', start), left.size());
    inputs.emplace_back(left.substr(start, end - start));
  }
  const Subscripts output(arrow == std::string::npos ? implied_output(left) : equation.substr(arrow + 2));
  const auto is_sound = [&](char letter) {
    return left.find(letter) != std::string::npos && output.letters.find(letter) == output.letters.rfind(letter);
  };
  if (inputs.size() != setup.input_count() || !std::all_of(output.letters.begin(), output.letters.end(), is_sound)) {
    throw InputError("equation ", quote(equation), " does not fit ", counted(setup.input_count(), "input"));
  }
  return [inputs, output](Call& call) {
    std::vector<Term> terms;
    int64_t widest_ellipsis = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t ellipsis_rank = call.input(i).rank() - std::ssize(inputs[i].letters);
      const Labels labels = inputs[i].labels(ellipsis_rank);
      require_rank(call.input(i), std::ssize(labels), "an operand");
      terms.push_back(without_repeats(call.input(i), labels));
      widest_ellipsis = std::max(widest_ellipsis, ellipsis_rank);
    }
    const Labels wanted = output.labels(widest_ellipsis);
    Term result = terms[0];
    for (size_t i = 1; i < terms.size(); ++i) {
      Labels needed = wanted;
      for (size_t later = i + 1; later < terms.size(); ++later) needed = joined(needed, terms[later].labels);
      result = contract(result, terms[i], needed, call.context);
    }
    call.set(0, arranged(summed_to(result, wanted), wanted));
  };
}

constexpr Operator kEinsumRows[] = {{"Einsum", einsum}};

}  // namespace

OperatorRows einsum_operators() { return kEinsumRows; }

}  // namespace mpconvert
