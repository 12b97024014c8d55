// gunwale.cdist and gunwale.knn on plain PyTorch tensors with no options, past `_call.py`, which
// takes longer than a GPU does over a small problem. For other arguments these return None.
#include "gil.hpp"
#include "gunwale/distance.hpp"
#include "gunwale/neighbors.hpp"
#include "torch.hpp"

namespace gunwale::python {
namespace {

struct UsualCall {
  Tensor x;
  Tensor y;
  DistanceOptions options;

  static std::optional<UsualCall> of(Torch& torch, nb::handle x, nb::handle y, nb::handle metric,
                                     const nb::dict& keywords) {
    if (torch.is_watched()) return std::nullopt;
    double p = 2;
    const bool has_p = keywords.size() == 1 && keywords.contains("p");
    if (has_p ? !nb::try_cast(keywords["p"], p, false) : nb::len(keywords) > 0) return std::nullopt;
    std::string_view name = has_p ? "minkowski" : "euclidean";
    if (!metric.is_none() && !nb::try_cast(metric, name)) return std::nullopt;
    if (has_p && name != "minkowski") return std::nullopt;
    const auto known =
        std::ranges::find_if(all_metrics(), [&](Metric one) { return to_string(one) == name; });
    std::optional<Tensor> first = torch.read_untracked(x);
    std::optional<Tensor> second = torch.read_untracked(y);
    if (known == all_metrics().end() || !first || !second || first->device() != second->device()) {
      return std::nullopt;
    }
    Context context = torch.usual_context(first->device());
    return UsualCall{std::move(*first),
                     std::move(*second),
                     {.metric = *known, .p = p, .context = std::move(context)}};
  }
};

}  // namespace

void bind_usual_calls(nb::class_<Torch>& type) {
  using Value = nb::handle;
  type.def(
      "usual_cdist",
      [](Torch& torch, Value x, Value y, Value metric, const nb::dict& keywords) -> nb::object {
        const auto call = UsualCall::of(torch, x, y, metric, keywords);
        if (!call) return nb::none();
        return torch.give(without_gil([&] { return cdist(call->x, call->y, call->options); }));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  type.def(
      "usual_knn",
      [](Torch& torch, Value queries, Value base, Value count, Value metric,
         const nb::dict& keywords) -> nb::object {
        std::int64_t k = 0;
        if (!nb::try_cast(count, k, false)) return nb::none();
        const auto call = UsualCall::of(torch, queries, base, metric, keywords);
        if (!call) return nb::none();
        const Neighbors found =
            without_gil([&] { return knn(call->x, call->y, k, call->options); });
        return nb::make_tuple(torch.give(found.distances), torch.give(found.indices));
      },
      nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg());
}

}  // namespace gunwale::python
