// What makes a failure repeatable: seeded random numbers, and the name of the case in progress.
#pragma once

#include <cstdint>
#include <string>

namespace gunwale::test {

/// Uniform in [0, 1), from a sequence fixed by the test's name and GUNWALE_TEST_SEED.
double uniform();
double normal();
/// Uniform in [0, count).
std::int64_t below(std::int64_t count);

template <class Choices>
auto one_of(const Choices& choices) {
  return choices[below(static_cast<std::int64_t>(std::size(choices)))];
}

/// Names what the test is working on. Unlike a scoped trace, it is reported after an exception too.
void begin_case(std::string name);
/// Says which variant of that case comes next, such as a budget or a layout.
void begin_variant(std::string name);

}  // namespace gunwale::test
