// What an operator means, for passes and analyses to ask. How it is run is in its kernel's row (kernels/kernel.h).
#pragma once

#include <cstdint>

namespace mpconvert {

class Node;
class Value;

using Traits = uint64_t;

// Data movement, from the widest set to the narrowest.
inline constexpr Traits kMovesData = 1ULL << 0;   // its float outputs are copies of input elements
inline constexpr Traits kSelects = 1ULL << 1;     // of its first input's alone, so they keep its scale and zero point
inline constexpr Traits kRearranges = 1ULL << 2;  // of all of them, each once
inline constexpr Traits kReshapes = 1ULL << 3;    // in the same order

inline constexpr Traits kElementwise = 1ULL << 4;
inline constexpr Traits kBroadcasts = 1ULL << 5;        // all its inputs, as in NumPy
inline constexpr Traits kAdds = 1ULL << 6;              // or subtracts
inline constexpr Traits kMultiplies = 1ULL << 7;        // or divides
inline constexpr Traits kExtremum = 1ULL << 8;          // of its inputs, element by element
inline constexpr Traits kClamps = 1ULL << 9;            // an activation that a quantizer's saturation can absorb
inline constexpr Traits kPiecewiseLinear = 1ULL << 10;  // unary, with one kink, at 0
inline constexpr Traits kLogical = 1ULL << 11;
inline constexpr Traits kCasts = 1ULL << 12;
inline constexpr Traits kRounds = 1ULL << 13;  // to whole numbers
inline constexpr Traits kPeriodic = 1ULL << 14;
inline constexpr Traits kBounded = 1ULL << 15;  // its results lie in a fixed interval

// Linear layers do the multiply-adds that count toward the share.
inline constexpr Traits kLinearLayer = 1ULL << 16;
inline constexpr Traits kConvolution = 1ULL << 17;   // of floats, with the filters as input 1
inline constexpr Traits kMatMulOrGemm = 1ULL << 18;  // of two float operands
inline constexpr Traits kRecurrent = 1ULL << 19;
inline constexpr Traits kLookup = 1ULL << 20;  // can read an embedding table

inline constexpr Traits kSums = 1ULL << 21;      // adds up many elements, other than in a linear layer
inline constexpr Traits kPlainSum = 1ULL << 22;  // of the elements as they are, along axes
inline constexpr Traits kWideSum = 1ULL << 23;   // of squares, exponentials or prefixes: needs range at any length
inline constexpr Traits kReduces = 1ULL << 24;   // one of the Reduce operators
inline constexpr Traits kRanks = 1ULL << 25;     // finds the largest or smallest along an axis
inline constexpr Traits kSoftmax = 1ULL << 26;   // or its logarithm
inline constexpr Traits kMaxPool = 1ULL << 27;
inline constexpr Traits kAveragePool = 1ULL << 28;
inline constexpr Traits kResizes = 1ULL << 29;
inline constexpr Traits kSamples = 1ULL << 30;  // its first input, at coordinates that the others give

inline constexpr Traits kNormalization = 1ULL << 31;   // divides by a statistic of its first input
inline constexpr Traits kScaleInvariant = 1ULL << 32;  // f(s·x) = f(x), once its epsilon attribute is scaled by s²
inline constexpr Traits kChannelGain = 1ULL << 33;     // ends in a gain (input 1) and a bias for each channel of axis 1
inline constexpr Traits kRowGain = 1ULL << 34;         // the same along the last axis
inline constexpr Traits kHomogeneous = 1ULL << 35;     // f(s·x) = s·f(x) for s > 0, with all data inputs scaled alike

inline constexpr Traits kRandom = 1ULL << 36;
inline constexpr Traits kGenerates = 1ULL << 37;   // makes floats from sizes alone
inline constexpr Traits kExpands = 1ULL << 38;     // to sizes that its last input gives
inline constexpr Traits kReadsShape = 1ULL << 39;  // ignores its inputs' elements
inline constexpr Traits kControlFlow = 1ULL << 40;
inline constexpr Traits kQuantized = 1ULL << 41;    // takes or gives integer codes with scales
inline constexpr Traits kFixedType = 1ULL << 42;    // an attribute or a function body sets its float type
inline constexpr Traits kRequantizes = 1ULL << 43;  // a cheap operator that runtimes can run from codes to codes
inline constexpr Traits kExactInputs = 1ULL << 44;  // counts or places by its float inputs

// The top bits are the kernels' own.
inline constexpr int kFirstKernelTrait = 60;

// None for an operator that the table does not know.
Traits traits_of(const Node& node);
// Whether it has any of these.
inline bool has_trait(const Node& node, Traits traits) { return (traits_of(node) & traits) != 0; }

// Walks up first inputs through the nodes that have one of these traits. Returns the first that has none: null at an
// input or a constant.
const Node* producer_through(const Value* value, Traits through);

// Whether a reader that `is_goal` lies within `steps` nodes downstream that have one of these traits.
bool reaches(const Value* value, Traits through, int steps, bool (*is_goal)(const Node&));

}  // namespace mpconvert
