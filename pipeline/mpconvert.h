// The installed C++ API. samples/cpp shows it in use.
#pragma once

#include "core/error.h"
#include "core/version.h"
#include "kernels/quantize_v2.h"
#include "options/config_file.h"
#include "pipeline/convert.h"
#include "pipeline/process_settings.h"
#include "pipeline/validate_models.h"
#include "report/writers.h"
