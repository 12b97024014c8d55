#include "bindings.hpp"

NB_MODULE(_core, module) {
  using namespace gunwale::python;
  // Arrays that another library still holds at exit are not leaks.
  nb::set_leak_warnings(false);
  translate_errors();
  bind_machine(module);
  bind_array(module);
  bind_dlpack(module);
  bind_torch(module);
  bind_options(module);
  bind_plan(module);
  bind_loss(module);
  bind_distance(module);
  bind_neighbors(module);
  bind_cluster(module);
  bind_index(module);
  bind_ops(module);
  bind_nn(module);
}
