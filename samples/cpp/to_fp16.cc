// Converts a model to fp16 from C++, and holds it to 40 dB on the given samples.
#include <mpconvert.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: to_fp16 MODEL DATA OUTPUT\n", stderr);
    return 2;
  }
  mpconvert::Options options;
  options.model = argv[1];
  options.data = argv[2];
  options.output = argv[3];
  options.passes.dtype = mpconvert::DType::fp16;
  options.budget.all.min_sqnr_db = 40;
  try {
    const mpconvert::Report report = mpconvert::convert(options);
    std::fputs(mpconvert::summary_report(report).c_str(), stdout);
    return report.exit_code();
  } catch (const mpconvert::InputError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
