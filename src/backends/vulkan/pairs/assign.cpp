// The assignment, built on a screen that keeps each query's two nearest rows.
#include "backends/shared/pairs/leader.hpp"
#include "backends/shared/pairs/search_order.hpp"
#include "backends/vulkan/pairs/kernels.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail::vulkan {
namespace {

class AssignWorker final : public PairWorker {
 public:
  explicit AssignWorker(const WorkerRequest& request)
      : recipe_(request.metric.problem.recipe),
        k_(std::min<int64_t>(2, request.metric.problem.whole.columns)),
        screen_(request(epilogue::Screen(epilogue::Keep{k_}))),
        distances_(request.workspace, Dtype::float32, {request.tile.rows, k_}),
        indices_(request.workspace, Dtype::int64, {request.tile.rows, k_}) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const Shape shape{tile.queries.count, k_};
    screen_->run(call, tile,
                 epilogue::Keep{k_, front_of(distances_.device(), shape),
                                front_of(indices_.device(), shape)});
    if (!tile.is_last) return;
    const auto assignment = scalar::Assignment::of(std::get<epilogue::Assign>(chosen));
    const auto* distances = distances_.download(call, shape).data<float>();
    const auto* indices = indices_.download(call, shape).data<int64_t>();
    for (int64_t query = 0; query < shape[0]; ++query, distances += k_, indices += k_) {
      const scalar::Leader leader{distances[0], scalar::at_least<float>(distances[0]),
                                  scalar::at_most<float>(k_ > 1 ? distances[1] : kInfinity),
                                  indices[0]};
      assignment.decide(query, leader, 1,
                        [&](double key) { return scalar::scaled_square(key, 1, recipe_); });
    }
  }

 private:
  MetricRecipe recipe_;
  int64_t k_;
  std::unique_ptr<PairWorker> screen_;
  Mirror distances_;
  Mirror indices_;
};

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Assign& /*like*/) const {
  return std::make_unique<AssignWorker>(*this);
}

}  // namespace gunwale::detail::vulkan
