// The worker of Gunwale's own devices: it makes each call in guarded memory and reports what it
// saw.
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "core/fail.hpp"
#include "parity/guarded_memory.hpp"
#include "parity/protocol.hpp"

namespace gunwale::parity {
namespace {

Array read_all(const Tensor& tensor) {
  const Tensor host = tensor.device().is_cpu() ? tensor : tensor.to(Device::cpu());
  Array array;
  array.dtype = host.dtype();
  array.shape = host.shape();
  array.placement = {host.strides(), 0, host.is_conj(), host.is_neg()};
  read_storage(array, static_cast<const char*>(host.raw_data()));
  return array.reshaped({array.size()});
}

void widen_range(Number& least, Number& greatest, Number value) {
  const auto pick = [](Real old, Real next, bool lower) {
    return std::isnan(next) || (lower ? next < old : next > old) ? next : old;
  };
  least = {pick(least.real(), value.real(), true), pick(least.imag(), value.imag(), true)};
  greatest = {pick(greatest.real(), value.real(), false),
              pick(greatest.imag(), value.imag(), false)};
}

/// Looks at every element of an output that is too large to send.
void read_periods(const Tensor& tensor, int64_t period, Output& output) {
  constexpr int64_t kChunk = int64_t{1} << 24;
  const Tensor flat = tensor.contiguous().view({tensor.numel()});
  const int64_t item = item_size(flat.dtype());
  const Tensor first = flat.slice(0, 0, period).to(Device::cpu());
  const auto* usual = static_cast<const char*>(first.raw_data());
  std::vector<Array>& readings = output.readings = {read_all(first)};
  const int64_t step = period * std::max<int64_t>(kChunk / period, 1);
  for (int64_t start = 0; start < flat.numel(); start += step) {
    const int64_t length = std::min(step, flat.numel() - start);
    const Tensor chunk = flat.slice(0, start, start + length).to(Device::cpu());
    for (int64_t at = 0; at < length; at += period) {
      const char* bytes = static_cast<const char*>(chunk.raw_data()) + at * item;
      const int64_t count = std::min(period, length - at);
      if (std::memcmp(bytes, usual, count * item) == 0) continue;
      if (readings.size() == 1) output.first_differing = start + at;
      output.last_differing = start + at;
      readings.resize(3, readings[0]);
      for (int64_t i = 0; i < count; ++i) {
        widen_range(readings[1].values[i], readings[2].values[i],
                    read_element(bytes + i * item, flat.dtype()));
      }
    }
  }
}

/// Call it while an exception is being handled.
void record_error(Reply& reply) {
  try {
    throw;
  } catch (const std::exception& error) {
    reply.error_message = error.what();
    reply.error_type = "std::exception";
    if (dynamic_cast<const Error*>(&error)) reply.error_type = "Error";
    if (dynamic_cast<const InvalidArgument*>(&error)) reply.error_type = "InvalidArgument";
    if (dynamic_cast<const OutOfRange*>(&error)) reply.error_type = "OutOfRange";
    if (dynamic_cast<const Unsupported*>(&error)) reply.error_type = "Unsupported";
    if (dynamic_cast<const OutOfMemory*>(&error)) reply.error_type = "OutOfMemory";
    if (dynamic_cast<const DeviceError*>(&error)) reply.error_type = "DeviceError";
  }
}

void make_call(Request& request, GuardedMemory& memory, Reply& reply) {
  Invocation& call = request.call;
  for (const Argument& argument : call.arguments) {
    for (const Array& array : argument.arrays) {
      call.tensors[argument.name].push_back(memory.place(array, argument.name));
    }
  }
  const std::vector<Tensor> results = catalog().at(call.op).invoke(call);
  reply.error_from_queue = true;
  Stream::default_for(call.device).synchronize();
  reply.error_from_queue = false;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& tensor = results[i];
    if (!tensor.defined()) detail::fail<Error>(call.op, "output {} is undefined", i);
    Output output{tensor.shape(), tensor.strides(), memory.is_in_first_input(tensor)};
    const int64_t period = i < request.periods.size() ? request.periods[i] : 0;
    if (period > 0 && tensor.numel() > period) {
      read_periods(tensor, period, output);
    } else {
      output.readings = {read_all(tensor)};
    }
    reply.outputs.push_back(std::move(output));
  }
}

Reply answer(Request request, Device device) {
  const auto memory = std::make_shared<GuardedMemory>(device);
  request.call.device = device;
  request.call.context = {.stream = Stream::default_for(device), .allocator = memory};
  Reply reply;
  try {
    make_call(request, *memory, reply);
  } catch (const std::exception&) {
    record_error(reply);
  }
  // After any error the device must work, and have no second error waiting.
  try {
    Stream::default_for(device).synchronize();
    reply.overrun = memory->find_overrun();
  } catch (const std::exception& error) {
    reply.broken = error.what();
  }
  return reply;
}

std::string nvidia_driver_version() {
  char version[64] = "";
  if (std::FILE* file = std::fopen("/sys/module/nvidia/version", "r")) {
    if (std::fscanf(file, "%63s", version) != 1) version[0] = '\0';
    std::fclose(file);
  }
  return version;
}

Greeting greet(const std::string& name) {
  try {
    const DeviceInfo info = device_info(parse_device(name));
    utsname system{};
    ::uname(&system);
    return {{to_string(info.device), info.name + " (" + info.architecture + ")",
             info.device.type == DeviceType::cuda ? nvidia_driver_version() : "", system.release},
            std::min(info.limits.available, info.limits.max_buffer)};
  } catch (const Error& error) {
    return {.error = error.what()};
  }
}

/// A worker leaves no core file, and one that hangs does not outlive the runner.
void settle_process() {
  const rlimit none{0, 0};
  ::setrlimit(RLIMIT_CORE, &none);
#ifdef __linux__
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
}

}  // namespace

void serve(const std::string& device) {
  std::FILE* in = ::fdopen(kChannel, "r");
  std::FILE* out = in != nullptr ? ::fdopen(::dup(kChannel), "w") : nullptr;
  if (out == nullptr) detail::fail("parity", "a worker is started by the runner, not by hand");
  settle_process();
  const auto send = [&](const std::string& line) {
    return std::fprintf(out, "%s\n", line.c_str()) > 0 && std::fflush(out) == 0;
  };
  char* line = nullptr;
  std::size_t capacity = 0;
  const Greeting greeting = greet(device);
  bool listening = send(encode(greeting)) && greeting.error.empty();
  while (listening && ::getline(&line, &capacity, in) > 0) {
    listening = send(encode(answer(decode_request(line), parse_device(device))));
  }
  std::free(line);
  std::fclose(in);
  std::fclose(out);
}

}  // namespace gunwale::parity
