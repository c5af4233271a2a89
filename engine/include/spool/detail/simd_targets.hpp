// Chooses the instruction sets that kernels are built for. Include it before any Highway header.
#pragma once

// AVX-512, AVX2, NEON and the baseline stay. Others add build time, or have vectors that cannot be array elements.
#define HWY_DISABLED_TARGETS \
    (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | SPOOL_BASELINE_TARGETS | HWY_EMU128 | HWY_SCALAR) & 0x7FFFFFFFFFFFFFFFLL)

#include <hwy/detect_compiler_arch.h>
#if __has_include(<hwy/per_target.h>) && __has_include(<hwy/abort.h>)
#define SPOOL_BASELINE_TARGETS (HWY_SSE2 | HWY_NEON_WITHOUT_AES)
#else
#define SPOOL_BASELINE_TARGETS 0  // Highway 1.0 has neither.
#endif
