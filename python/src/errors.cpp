// Raises each C++ error as the class of the same name in gunwale._errors.
#include <cstring>
#include <exception>

#include "bindings.hpp"
#include "gunwale/error.hpp"

namespace gunwale::python {
namespace {

template <class... Fields>
void set_error(const char* class_name, const Error& error, const Fields&... fields) {
  // A message may quote the caller's bytes, which need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  const nb::object type = nb::module_::import_("gunwale._errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(message, fields...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const OutOfMemory& error) {
    const auto max_rows = error.max_rows() < 0 ? std::nullopt : std::optional(error.max_rows());
    set_error("OutOfMemory", error, error.needed_bytes(), to_string(error.limit()), max_rows);
  } catch (const InvalidArgument& error) {
    set_error("InvalidArgument", error);
  } catch (const OutOfRange& error) {
    set_error("OutOfRange", error);
  } catch (const Unsupported& error) {
    set_error("Unsupported", error);
  } catch (const DeviceError& error) {
    set_error("DeviceError", error);
  } catch (const IoError& error) {
    set_error("IoError", error);
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

}  // namespace

void translate_errors() { nb::register_exception_translator(translate); }

}  // namespace gunwale::python
