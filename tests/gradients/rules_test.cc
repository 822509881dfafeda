// Each rule against central differences.
#include "gradients/differences.h"

namespace mpconvert {
namespace {

struct Case {
  std::string_view inputs, nodes;
  int opset = 23;
};

void check(std::initializer_list<Case> cases) {
  for (const Case& each : cases) {
    SCOPED_TRACE(each.nodes);
    expect_central_differences(test_model(each.inputs, each.nodes, each.opset));
  }
}

TEST(Rules, FunctionsOfOneElement) {
  for (const std::string_view name : {"Abs",
                                      "Neg",
                                      "Exp",
                                      "Erf",
                                      "Sin",
                                      "Cos",
                                      "Atan",
                                      "Sinh",
                                      "Cosh",
                                      "Tanh",
                                      "Asinh",
                                      "Relu",
                                      "LeakyRelu",
                                      "LeakyRelu<alpha=0.3>",
                                      "ThresholdedRelu<alpha=0.4>",
                                      "Shrink",
                                      "Elu<alpha=0.7>",
                                      "Celu<alpha=2.0>",
                                      "Selu",
                                      "Gelu",
                                      "Gelu<approximate=\"tanh\">",
                                      "Sigmoid",
                                      "Swish<alpha=1.5>",
                                      "HardSigmoid<alpha=0.6>",
                                      "HardSwish",
                                      "Softplus",
                                      "Softsign",
                                      "Mish",
                                      "Identity",
                                      "Dropout",
                                      "com.microsoft.Gelu",
                                      "com.microsoft.FastGelu",
                                      "com.microsoft.QuickGelu"}) {
    check({{"float[3,5] x", cat("t = Add(x, x) y = ", name, "(t)"), 24}});
  }
  for (const std::string_view name : {"Reciprocal", "Sqrt", "Log", "Tan", "Asin", "Acos", "Atanh"})
    check({{"float[3,5] x", cat("t = HardSigmoid<alpha=0.1>(x) y = ", name, "(t)")}});
  check({{"float[6] x", "e = Exp(x) c = Cosh(e) y = Acosh(c)"}});
}

TEST(Rules, BroadcastingArithmetic) {
  for (const std::string_view name : {"Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean"})
    check({{"float[2,1,4] a, float[3,1] b", cat("y = ", name, "(a, b)")}});
  check({
      {"float[2,3] a, float[3] b", "e = Exp(b) y = Div(a, e)"},
      {"float[2,3] A, float[3] b", "e = Exp(b) y = Div(A, e)"},
      {"float[2,3] a", "e = Exp(a) y = Div(e, e) z = Mul(a, a)"},
      {"float[2,3] a, float[3] b", "e = Exp(a) y = Pow(e, b)"},
      {"float[2,3] a", "p = Constant<value_float=2.0>() q = Constant<value_int=3>() y = Pow(a, p) z = Pow(a, q)"},
      {"float[2,3] a, float[3] b, float c", "y = Max(a, b, c)"},
      {"float[2,3,4] a, float[3,1] b", "y = PRelu(a, b)"},
      {"float[2,3] a, float[3] b, float[2,3] C, float[2,3] D", "m = Less(C, D) y = Where(m, a, b)"},
      {"float[12] a, float b", "h = Abs(b) l = Neg(h) y = Clip(a, l, h) z = Clip(a, , h)"},
      {"float[12] a", "y = Clip<min=-0.5, max=0.7>(a)", 7},
      {"float[2,4] a, float[4] b", "y = com.microsoft.BiasGelu(a, b) z = com.microsoft.FastGelu(a, b)"},
      {"float[2,4] a", "d = Cast<to=11>(a) s = Mul(d, d) y = Cast<to=1>(s)"},
  });
}

TEST(Rules, MatrixProducts) {
  check({
      {"float[2,3,4] a, float[4,5] W", "y = MatMul(a, W)"},
      {"float[2,3,4] a, float[5,4] W", "t = Transpose(W) y = MatMul(a, t)"},
      {"float[2,3,4] a, float[4,5] b", "y = MatMul(a, b)"},
      {"float[2,1,3,4] a, float[3,4,2] b", "y = MatMul(a, b)"},
      {"float[4] a, float[3,4,2] b", "y = MatMul(a, b)"},
      {"float[2,3,4] a, float[4] b", "y = MatMul(a, b) z = MatMul(b, b)"},
      {"float[2,16] a, float[2] S, float[2] c",
       "q = Constant<value=uint8[2,1,8]{1,35,69,103,137,171,205,239,250,7,90,31,160,77,18,201}>() "
       "y = com.microsoft.MatMulNBits<K=16, N=2, bits=4, block_size=16>(a, q, S, , , c)"},
      {"float[3,4] a, float[4,2] b, float[2] c", "y = Gemm<alpha=0.5, beta=2.0>(a, b, c)"},
      {"float[4,3] a, float[2,4] b", "y = Gemm<transA=1, transB=1>(a, b)"},
      {"float[3,4] a, float[2,4] b", "y = Gemm<transB=1>(a, b)"},
      {"float[4,3] a, float[4,2] b", "y = Gemm<transA=1>(a, b)"},
      {"float[2,3,4] a, float[2,4,5] b", R"(y = Einsum<equation="bij, bjk -> bik">(a, b))"},
      {"float[2,2,3,4] a, float[2,1,4,5] b", R"(y = Einsum<equation="...ij,...jk">(a, b))"},
      {"float[2,3,4] a, float[4] b", R"(y = Einsum<equation="ijk,k->i">(a, b) z = Einsum<equation="ijk->">(a))"},
  });
}

TEST(Rules, Convolutions) {
  check({
      {"float[2,2,5,4] x, float[3,2,3,3] W, float[3] B", "y = Conv<pads=[1,1,1,1]>(x, W, B)"},
      {"float[1,4,7,6] x, float[6,2,3,2] W", "y = Conv<group=2, strides=[2,3], pads=[1,0,0,2]>(x, W)"},
      {"float[1,4,7,6] x, float[6,2,3,2] W", "y = Conv<group=2, dilations=[2,1], pads=[3,0,0,2]>(x, W)"},
      {"float[1,3,9] x, float[3,1,3] W", "y = Conv<group=3, dilations=[2], strides=[2]>(x, W)"},
      {"float[1,2,6,6] x, float[2,2,1,1] W", "y = Conv<strides=[2,2]>(x, W)"},
      {"float[1,2,6,5] x, float[2,2,3,2] W", R"(y = Conv<strides=[2,2], auto_pad="SAME_LOWER">(x, W))"},
      {"float[1,1,3,4,3] x, float[2,1,2,2,2] W", R"(y = Conv<auto_pad="SAME_UPPER">(x, W))"},
      {"float[1,4,3,3] x, float[4,3,3,2] W", "y = ConvTranspose<group=2, strides=[2,2], pads=[1,0,0,1]>(x, W)"},
      {"float[1,2,4] x, float[2,3,3] W", "y = ConvTranspose<strides=[3], dilations=[2], output_padding=[2]>(x, W)"},
      {"float[1,2,4] x, float[2,3,3] W", R"(y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, W))"},
      {"float[1,2,4] x, float[2,3,3] W", "y = ConvTranspose<strides=[2], output_shape=[8]>(x, W)"},
      {"float[1,2,4,4] x, float[2,2,1,1] W", "c = Conv(x, W) r = Relu(c) d = Conv(r, W) s = Add(d, r) y = Tanh(s)"},
  });
}

TEST(Rules, PoolsAndResize) {
  check({
      {"float[2,2,5,5] x", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)"},
      {"float[1,2,6] x", "y = MaxPool<kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1>(x)"},
      {"float[1,2,5,6] x", "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"},
      {"float[1,2,5,6] x", "y = AveragePool<kernel_shape=[2,3], pads=[1,0,0,1], count_include_pad=1>(x)"},
      {"float[1,2,3,4] x", "y = GlobalAveragePool(x) z = GlobalMaxPool(x)"},
      {"float[1,2,3,4] x", "s = Constant<value_floats=[1.0,1.0,2.0,1.7]>() y = Resize(x, , s)"},
      {"float[1,2,3,4] x", R"(s = Constant<value_ints=[1,2,5,3]>() y = Resize<mode="cubic">(x, , , s))"},
      {"float[1,2,3,8] x",
       R"(s = Constant<value_ints=[3]>() y = Resize<mode="linear", axes=[-1], antialias=1>(x, , , s))"},
      {"float[1,2,3,4] x", R"(y = Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(x))", 7},
      {"float[1,2,4,4] x", R"(s = Constant<value_ints=[1,2,3,1]>() y = Resize<mode="linear">(x, , , s))"},
      {"float[1,1,5,4] x", "s = Constant<value=float[4]{1,1,0.6,1.5}>() y = Resize(x, s)", 10},
  });
}

TEST(Rules, Normalizations) {
  check({
      {"float[2,3,4] x", "y = Softmax<axis=1>(x) z = LogSoftmax(x)"},
      {"float[2,3,4] x", "y = Softmax(x) z = LogSoftmax(x)", 11},
      {"float[2,3,4] x, float[4] g, float[4] b", "y = LayerNormalization(x, g, b)"},
      {"float[2,3,4] x, float[3,4] g",
       "y = LayerNormalization<axis=1, epsilon=0.1>(x, g) z = RMSNormalization<axis=1>(x, g)"},
      {"float[2,4] x, float[4] G", "y = SimplifiedLayerNormalization(x, G)"},
      {"float[2,4,3] x, float[4] G, float[4] B",
       "y = InstanceNormalization(x, G, B) z = GroupNormalization<num_groups=2>(x, G, B)"},
      {"float[2,3,2] x, float[3] G, float[3] B", "v = Exp(B) y = BatchNormalization(x, G, B, B, v)"},
      {"float[3,4] x", "y = LpNormalization(x) z = LpNormalization<p=1, axis=0>(x)"},
      {"float[2,3,4] x, float[3,4] s, float[4] G, float[4] B, float[4] c",
       "y, , , z = com.microsoft.SkipLayerNormalization(x, s, G, B, c)"},
      {"float[2,3,4] x, float[2,3,4] s, float[4] G",
       "y, , , z = com.microsoft.SkipSimplifiedLayerNormalization(x, s, G)"},
  });
}

TEST(Rules, Reductions) {
  for (const std::string_view name : {"Sum", "Mean", "Max", "Min", "SumSquare", "L1", "L2", "Prod", "LogSumExp"}) {
    check({{"float[2,3,2] x", cat("y = Reduce", name, "<axes=[0,-1], keepdims=0>(x) z = Reduce", name, "(x)"), 11},
           {"float[2,3,2] x", cat("a = Constant<value_ints=[1]>() y = Reduce", name, "(x, a)")}});
  }
  check({
      {"float[2,3] x", "e = Exp(x) y = ReduceLogSum(e) z = ReduceSum<noop_with_empty_axes=1>(x)"},
      {"float[2,4] x", "a = Constant<value_int=1>() y = CumSum(x, a) z = CumSum<exclusive=1, reverse=1>(x, a)"},
      {"float[2,5] x", "k = Constant<value_ints=[2]>() y, i = TopK(x, k)"},
  });
}

TEST(Rules, DataMovement) {
  check({
      {"float[2,3,4] x", "t = Transpose<perm=[1,2,0]>(x) y = Flatten(t) z = Transpose(x)"},
      {"float[3,1] x",
       "s = Constant<value_ints=[2,1,4]>() y = Expand(x, s) r = Constant<value_ints=[2,3]>() z = Tile(x, r)"},
      {"float[2,1] a, float[2,2] B, float[2,0] e, float[2,3] c", "y = Concat<axis=-1>(a, B, e, c, a)"},
      {"float[2,7] x", "y, unused, z = Split<axis=1, num_outputs=3>(x)"},
      {"float[4,5] x", "y = Slice<starts=[1,-3], ends=[3,99]>(x) z = Pad<pads=[1,0,-1,2], value=3.0>(x)", 9},
      {"float[4,5] x",
       "s = Constant<value_ints=[-1]>() e = Constant<value_ints=[-9]>() t = Constant<value_ints=[-2]>() y = Slice(x, "
       "s, e, s, t)"},
      {"float[3,4] x",
       R"(p = Constant<value_ints=[1,2,2,0]>() y = Pad<mode="reflect">(x, p) z = Pad<mode="edge">(x, p))"},
      {"float[3,4] x", "i = Constant<value=int64[2,2]{0,-1,2,0}>() y = Gather<axis=1>(x, i) z = GatherElements(x, i)"},
      {"float[3,4] x", "i = Constant<value=int64[2,2]{0,-1,2,0}>() y = GatherND(x, i) z = Trilu<upper=0>(x)"},
      {"float[3,4] x, float[2,4] u",
       R"(i = Constant<value=int64[2,1]{2,0}>() y = ScatterND(x, i, u) z = ScatterND<reduction="add">(x, i, u))"},
      {"float[3,2] x, float[1,2] u",
       R"(i = Constant<value=int64[1,2]{2,0}>() y = ScatterElements(x, i, u) z = ScatterElements<reduction="add">(x, i, u))"},
      {"float[1,8,2,2] x", R"(y = DepthToSpace<blocksize=2, mode="CRD">(x) z = SpaceToDepth<blocksize=2>(x))"},
      {"float[3,2] x", "l = Constant<value_ints=[2,3]>() y = ReverseSequence(x, l) z = CenterCropPad(x, l)"},
      {"float[6] x, float[6] A, float[6] B", "m = Less(A, B) y = Compress(x, m)"},
      {"float[1,4,2] x, float[1,2,2] u", "i = Constant<value_ints=[1]>() y = TensorScatter(x, u, i)", 24},
  });
}

TEST(Rules, RecurrentCellsAndFunctionBodies) {
  check({
      {"float[3,2,2] x, float[2,12,2] W, float[2,12,3] R, float[2,24] B, float[2,2,3] h, float[2,2,3] c",
       R"(y, last, z = LSTM<hidden_size=3, direction="bidirectional">(x, W, R, B, , h, c))", 11},
      {"float[3,1,2] x, float[1,9,2] W, float[1,9,3] R",
       "n = Constant<value=int32[1]{3}>() y, z = GRU<hidden_size=3, linear_before_reset=1>(x, W, R, , n)"},
      {"float[3,1,2] x, float[1,3,2] W, float[1,3,3] R", R"(y = RNN<hidden_size=3, direction="reverse">(x, W, R))", 7},
      {"float[4,2,2] x, float[2,9,2] W, float[2,9,3] R, float[2,18] B, float[2,2,3] h",
       R"(y, z = GRU<hidden_size=3, direction="bidirectional">(x, W, R, B, , h))"},
      {"float[4,2,2] x, float[1,9,2] W, float[1,9,3] R, float[1,18] B, float[1,2,3] h",
       R"(unused, y = GRU<hidden_size=3, linear_before_reset=1>(x, W, R, B, , h))"},
      {"float[1,1,2] x, float[1,12,2] W, float[1,12,3] R", "unused, last, y = LSTM<hidden_size=3>(x, W, R)"},
      {"float[2,2,2,2] x", "y = MeanVarianceNormalization(x)"},
      {"float[2,3] x", "l = Constant<value_ints=[2,0]>() y = SoftmaxCrossEntropyLoss(x, l)"},
  });
}

TEST(Rules, CellsThatOmitTheirSequence) {
  const Model model =
      test_model("float[3,1,2] x, float[1,9,2] W, float[1,9,3] R", "unused, y = GRU<hidden_size=3>(x, W, R)");
  node_named(model, "unused").set_output(0, nullptr);
  expect_central_differences(model);
}

TEST(Rules, Attention) {
  check({
      {"float[2,4,3,2] q, float[2,2,4,2] k, float[2,2,4,3] v, float[3,4] m", "y = Attention<softcap=1.5>(q, k, v, m)"},
      {"float[1,2,4] q, float[1,2,2] k, float[1,2,2] v, float[1,1,3,2] a, float[1,1,3,2] b",
       "y, z, p = Attention<q_num_heads=2, kv_num_heads=1, is_causal=1, scale=0.4>(q, k, v, , a, b)"},
      {"float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v",
       "m = Constant<value=bool[2,2]{0,0,1,1}>() y = Attention(q, k, v, m)"},
      {"float[1,2,3,4] x, float[1,3,2] C, float[1,3,2] S", "y = RotaryEmbedding<interleaved=1>(x, C, S)"},
      {"float[1,3,8] x, float[5,2] C, float[5,2] S",
       "p = Constant<value_ints=[1]>() y = com.microsoft.RotaryEmbedding(x, p, C, S)"},
      {"float[1,2,4] q, float[1,2,4] k, float[1,2,4] v, float[12] B, float[1,2,2,3] s, float[1,2,1,2] a, "
       "float[1,2,1,2] b",
       "m = Constant<value=int32[1,3]{1,0,1}>() y, p, z = com.microsoft.MultiHeadAttention<num_heads=2, "
       "unidirectional=1>(q, k, v, B, m, s, a, b)"},
      {"float[2,3,4] x, float[4,12] W, float[12] B",
       "m = Constant<value=int32[2]{3,2}>() y = com.microsoft.Attention<num_heads=2>(x, W, B, m)"},
      {"float[1,2,8] q, float[1,2,4] k, float[1,2,4] v, float[1,1,5,4] a, float[1,1,5,4] b, float[6,2] C, float[6,2] S",
       "l = Constant<value=int32[1]{3}>() t = Constant<value=int32{4}>() y, z, p = "
       "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size=3>(q, k, v, a, "
       "b, l, t, C, S)"},
      {"float[2,3,8] x",
       "l = Constant<value=int32[2]{2,1}>() t = Constant<value=int32{3}>() y, z, p = "
       "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, , , , , l, t)"},
  });
}

}  // namespace
}  // namespace mpconvert
