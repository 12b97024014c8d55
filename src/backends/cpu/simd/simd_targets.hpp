// Include before Highway, in every file that is compiled for each instruction set.
#pragma once

// Lanes holds a vector as a member, which scalable vectors cannot be; those processors use NEON.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
