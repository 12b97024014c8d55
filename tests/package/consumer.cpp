// Computes on every device and catches an error, using the installed headers and library alone.
#include <gunwale/gunwale.hpp>
#include <iostream>

namespace {

bool check(bool passed, const std::string& what) {
  std::cout << (passed ? "ok: " : "FAILED: ") << what << '\n';
  return passed;
}

bool refuses_too_many_neighbours(const gunwale::Tensor& x, const gunwale::Tensor& y) {
  try {
    gunwale::knn(x, y, y.size(0) + 1);
  } catch (const gunwale::InvalidArgument&) {
    return true;
  }
  return false;
}

/// Links the readers, and so the libraries behind them.
bool refuses_an_absent_file() {
  try {
    gunwale::io::open_input("absent.npz");
  } catch (const gunwale::IoError&) {
    return true;
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const auto x = gunwale::Tensor::from_values<float>({0, 0}, {1, 2});
  const auto y = gunwale::Tensor::from_values<float>({3, 4, 0, 0}, {2, 2});
  bool passed = check(argc == 2 && gunwale::version() == argv[1], "the package's version");
  passed &= check(refuses_too_many_neighbours(x, y), "a catchable error");
  passed &= check(refuses_an_absent_file(), "an error from a file");
  for (const gunwale::DeviceInfo& info : gunwale::devices()) {
    const auto distances = gunwale::cdist(x, y, {.device = info.device}).to_vector<float>();
    passed &= check(distances == std::vector<float>{5, 0}, "cdist on " + to_string(info.device));
  }
  return passed ? 0 : 1;
}
