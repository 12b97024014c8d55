// Whatever happens to a file's bytes, reading it gives values or an IoError.
#include <random>

#include "files.hpp"

namespace gunwale::io::test {
namespace {

class Damage : public FileTest {
 protected:
  /// Reads every prefix of `intact`, then seeded mutations. With `expected`, any that is accepted
  /// must still give those values.
  void mutate(const std::string& name, const std::string& array, const std::string& intact,
              const Values* expected = nullptr) {
    ASSERT_NO_THROW(read_all(*open_input(save(name, intact) + array)));
    int refused = 0;
    const auto attempt = [&](const std::string& damaged) {
      try {
        const Values values = read_all(*open_input(save(name, damaged) + array));
        if (expected != nullptr) {
          EXPECT_EQ(values, *expected);
        }
      } catch (const IoError&) {
        ++refused;
      }
    };
    for (std::size_t size = 0; size < intact.size(); ++size) attempt(intact.substr(0, size));
    const std::string likely("\0\xFF\"#,;\t \r\n.09-", 14);
    std::mt19937 random(1);
    for (int round = 0; round < 1000; ++round) {
      std::string damaged = intact;
      for (int i = 0; i <= round % 4; ++i) {
        damaged[random() % damaged.size()] =
            random() % 2 == 0 ? likely[random() % likely.size()] : static_cast<char>(random());
      }
      attempt(damaged);
    }
    EXPECT_GT(refused, 0);
  }
};

TEST_F(Damage, Npy) { mutate("a.npy", "", npy(">u2", "2, 2", "12345678")); }

TEST_F(Damage, Vecs) { mutate("a.ivecs", "", raw<std::int32_t>({2, 1, 2, 2, 3, 4})); }

TEST_F(Damage, Safetensors) {
  mutate("a.safetensors", ":w",
         safetensors(R"({"w":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}})", "12345678"));
}

TEST_F(Damage, Csv) {
  mutate("a.csv", "", "Title\n\n# note\n;a;\"b\"\"\"\r\nx;1,5;2\n\"y\nz\";3;4.000,5\n");
  mutate("b.csv", "", "a b\n0 1 2\n1 3 4\n");
}

TEST_F(Damage, NpzIsRightOrRefused) {
  const Values distances{0.5, 1.5, 2.5, 3.5};
  const auto result = create_neighbor_file(path("made.npz"));
  result->begin(2, 2, Dtype::float64);
  result->write(0, Tensor::from_values(distances, {2, 2}),
                Tensor::from_values<std::int64_t>({1, 2, 3, 4}, {2, 2}));
  result->commit();
  mutate("a.npz", ":distances", content("made.npz"), &distances);
}

}  // namespace
}  // namespace gunwale::io::test
