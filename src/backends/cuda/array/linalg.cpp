// Factorisations through cuSOLVER, one matrix after another.
#include <cusolverDn.h>

#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "array/linalg_kernels.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/runtime/library.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::cuda {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses): declares a member
#define GUNWALE_SOLVER(name) \
  decltype(&cusolverDn##name) name = GUNWALE_FIND(library, cusolverDn##name)
// NOLINTEND(bugprone-macro-parentheses)

struct Cusolver {
  Library library{"cusolver", CUSOLVER_VER_MAJOR};
  GUNWALE_SOLVER(Create);
  GUNWALE_SOLVER(CreateParams);
  GUNWALE_SOLVER(SetStream);
  GUNWALE_SOLVER(Xgetrf_bufferSize);
  GUNWALE_SOLVER(Xgetrf);
  GUNWALE_SOLVER(Xgetrs);
  GUNWALE_SOLVER(Xpotrf_bufferSize);
  GUNWALE_SOLVER(Xpotrf);
  GUNWALE_SOLVER(Xgeqrf_bufferSize);
  GUNWALE_SOLVER(Xgeqrf);
  GUNWALE_SOLVER(Sorgqr_bufferSize);
  GUNWALE_SOLVER(Sorgqr);
  GUNWALE_SOLVER(Dorgqr_bufferSize);
  GUNWALE_SOLVER(Dorgqr);
  GUNWALE_SOLVER(Cungqr_bufferSize);
  GUNWALE_SOLVER(Cungqr);
  GUNWALE_SOLVER(Zungqr_bufferSize);
  GUNWALE_SOLVER(Zungqr);

  std::mutex mutex;
  cusolverDnParams_t params = nullptr;
  std::map<int, cusolverDnHandle_t> handles;
};

Cusolver& cusolver() {
  // Never destroyed, since the driver may be gone by then.
  static auto* const loaded = new Cusolver;
  return *loaded;
}

void require_success(cusolverStatus_t status, const char* doing) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail<DeviceError>("cuSOLVER", "status {} while {}", static_cast<int>(status), doing);
}

cudaDataType type_of(Dtype dtype) {
  if (is_complex(dtype)) return dtype == Dtype::complex64 ? CUDA_C_32F : CUDA_C_64F;
  return dtype == Dtype::float32 ? CUDA_R_32F : CUDA_R_64F;
}

void* item_of(const Tensor& batch, int64_t index) { return batch.select(0, index).raw_data(); }

/// What a factorisation asks for, on the device and on the host.
struct Scratch {
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;
  Tensor device;
  Tensor host;

  void allocate(const Call& call) {
    device = call.allocate({static_cast<int64_t>(device_bytes) + 1}, Dtype::uint8, call.device());
    host = call.allocate({static_cast<int64_t>(host_bytes) + 1}, Dtype::uint8, Device::cpu());
  }
};

/// The device's handle, on the call's stream. A handle has memory of its own, so it is held until
/// its work has finished. Nothing is allocated meanwhile: an allocator may wait for a thread that
/// is waiting for the handle.
class Session {
 public:
  explicit Session(const Call& call) : launch_(call), lock_(cusolver().mutex) {
    Cusolver& solver = cusolver();
    if (solver.params == nullptr) require_success(solver.CreateParams(&solver.params), "starting");
    cusolverDnHandle_t& kept = solver.handles[call.device().index];
    if (kept == nullptr) require_success(solver.Create(&kept), "starting");
    require_success(solver.SetStream(kept, launch_.stream()), "choosing a stream");
    handle_ = kept;
  }
  // An error here stays, and the next wait reports it.
  ~Session() { cudaStreamSynchronize(launch_.stream()); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// Calls a function of the 64-bit interface.
  template <class Function, class... Arguments>
  void operator()(Function Cusolver::*function, Arguments... arguments) const {
    require_success((cusolver().*function)(handle_, cusolver().params, arguments...), "factoring");
  }

  [[nodiscard]] cusolverDnHandle_t handle() const { return handle_; }

 private:
  Launcher launch_;
  std::lock_guard<std::mutex> lock_;
  cusolverDnHandle_t handle_ = nullptr;
};

template <class T>
std::vector<T> on_host(const Call& call, const Tensor& tensor) {
  return tensor.to_vector<T>({.stream = call.context().stream});
}

/// Turns the reflectors in the first columns of each matrix of `q` into Q.
template <class T, class Measure, class Form>
void form_q(Call& call, const Tensor& q, const Tensor& scales, int* info, Measure measure,
            Form form) {
  const auto m = static_cast<int>(q.size(1));
  const auto n = static_cast<int>(q.size(2));
  const auto k = static_cast<int>(scales.size(1));
  int size = 0;
  require_success(
      measure(Session(call).handle(), m, n, k, address_of<T>(q), m, address_of<T>(scales), &size),
      "forming Q");
  const Tensor work = call.allocate({int64_t{size} + 1}, q.dtype(), call.device());
  const Session session(call);
  for (int64_t i = 0; i < q.size(0); ++i) {
    require_success(form(session.handle(), m, n, k, static_cast<T*>(item_of(q, i)), m,
                         static_cast<T*>(item_of(scales, i)), address_of<T>(work), size, info),
                    "forming Q");
  }
}

class Kernels final : public LinalgKernels {
 public:
  [[nodiscard]] Dtype work_dtype(Dtype dtype) const override { return dtype; }

  std::vector<int> solve(Call& call, const Tensor& a, const Tensor& b) const override {
    const int64_t count = a.size(0);
    const int64_t n = a.size(1);
    const cudaDataType type = type_of(a.dtype());
    const Tensor pivots = call.allocate({count, n}, Dtype::int64, call.device());
    // The last entry takes the solves' own reports, which say nothing of the data.
    const Tensor infos = call.allocate({count + 1}, Dtype::int32, call.device());
    Scratch scratch;
    Session{call}(&Cusolver::Xgetrf_bufferSize, n, n, type, a.raw_data(), n, type,
                  &scratch.device_bytes, &scratch.host_bytes);
    scratch.allocate(call);
    {
      const Session session(call);
      for (int64_t i = 0; i < count; ++i) {
        int64_t* swaps = address_of<int64_t>(pivots) + i * n;
        session(&Cusolver::Xgetrf, n, n, type, item_of(a, i), n, swaps, type,
                scratch.device.raw_data(), scratch.device_bytes, scratch.host.raw_data(),
                scratch.host_bytes, address_of<int>(infos) + i);
        if (!b.defined()) continue;
        session(&Cusolver::Xgetrs, CUBLAS_OP_N, n, b.size(2), type, item_of(a, i), n, swaps, type,
                item_of(b, i), n, address_of<int>(infos) + count);
      }
    }
    std::vector<int> signs = on_host<int>(call, infos.slice(0, 0, count));
    const std::vector<int64_t> swaps = on_host<int64_t>(call, pivots);
    for (int64_t i = 0; i < count; ++i) {
      signs[i] = signs[i] == 0 ? 1 : 0;
      // Pivots count rows from 1.
      for (int64_t row = 0; row < n; ++row) signs[i] *= swaps[i * n + row] == row + 1 ? 1 : -1;
    }
    return signs;
  }

  std::vector<int> cholesky(Call& call, const Tensor& a) const override {
    const int64_t count = a.size(0);
    const int64_t n = a.size(1);
    const cudaDataType type = type_of(a.dtype());
    const Tensor infos = call.allocate({count}, Dtype::int32, call.device());
    Scratch scratch;
    Session{call}(&Cusolver::Xpotrf_bufferSize, CUBLAS_FILL_MODE_LOWER, n, type, a.raw_data(), n,
                  type, &scratch.device_bytes, &scratch.host_bytes);
    scratch.allocate(call);
    {
      const Session session(call);
      for (int64_t i = 0; i < count; ++i) {
        session(&Cusolver::Xpotrf, CUBLAS_FILL_MODE_LOWER, n, type, item_of(a, i), n, type,
                scratch.device.raw_data(), scratch.device_bytes, scratch.host.raw_data(),
                scratch.host_bytes, address_of<int>(infos) + i);
      }
    }
    // NaN is a failure on the CPU, and cuSOLVER does not promise to report it.
    std::vector<int> failures = on_host<int>(call, infos);
    const auto diagonals = on_host<double>(call, restrided(a, {count, n}, {n * n, n + 1}));
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t row = 0; row < n && failures[i] == 0; ++row) {
        if (std::isnan(diagonals[i * n + row])) failures[i] = static_cast<int>(row + 1);
      }
    }
    return failures;
  }

  void qr(Call& call, const Tensor& a, const Tensor& q) const override {
    const int64_t m = a.size(1);
    const int64_t n = a.size(2);
    const int64_t k = std::min(m, n);
    if (q.defined() && q.numel() / q.size(0) > std::numeric_limits<int>::max()) {
      fail<Unsupported>(call.op(), "cuSOLVER cannot form a Q of 2^31 elements or more, got {} x {}",
                        m, q.size(2));
    }
    const cudaDataType type = type_of(a.dtype());
    const Tensor scales = call.allocate({a.size(0), k}, a.dtype(), call.device());
    const Tensor report = call.allocate({1}, Dtype::int32, call.device());
    int* info = address_of<int>(report);
    Scratch scratch;
    Session{call}(&Cusolver::Xgeqrf_bufferSize, m, n, type, a.raw_data(), m, type,
                  scales.raw_data(), type, &scratch.device_bytes, &scratch.host_bytes);
    scratch.allocate(call);
    {
      const Session session(call);
      for (int64_t i = 0; i < a.size(0); ++i) {
        session(&Cusolver::Xgeqrf, m, n, type, item_of(a, i), m, type, item_of(scales, i), type,
                scratch.device.raw_data(), scratch.device_bytes, scratch.host.raw_data(),
                scratch.host_bytes, info);
      }
    }
    if (!q.defined()) return;
    call.queue().clear(q.transpose(1, 2));
    call.queue().convert(q.slice(2, 0, k).transpose(1, 2), a.slice(2, 0, k).transpose(1, 2));
    const Cusolver& solver = cusolver();
    if (type == CUDA_R_32F) {
      form_q<float>(call, q, scales, info, solver.Sorgqr_bufferSize, solver.Sorgqr);
    } else if (type == CUDA_R_64F) {
      form_q<double>(call, q, scales, info, solver.Dorgqr_bufferSize, solver.Dorgqr);
    } else if (type == CUDA_C_32F) {
      form_q<cuComplex>(call, q, scales, info, solver.Cungqr_bufferSize, solver.Cungqr);
    } else {
      form_q<cuDoubleComplex>(call, q, scales, info, solver.Zungqr_bufferSize, solver.Zungqr);
    }
  }
};

}  // namespace

const LinalgKernels& linalg_kernels() {
  static const Kernels instance;
  return instance;
}

}  // namespace gunwale::detail::cuda
