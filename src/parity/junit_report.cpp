// A run as JUnit XML.
#include <algorithm>
#include <pugixml.hpp>
#include <sstream>

#include "io/text.hpp"
#include "parity/reports.hpp"

namespace gunwale::parity {
namespace {

/// XML 1.0 has no way to write most control characters, and a worker may print any bytes.
std::string fit_for_xml(const std::string& text) { return io::printable(text, "\t\n"); }

void set_text(pugi::xml_node node, const char* attribute, const std::string& text) {
  node.append_attribute(attribute) = fit_for_xml(text).c_str();
}

void add_case(pugi::xml_node suite, const Result& result) {
  pugi::xml_node test = suite.append_child("testcase");
  set_text(test, "classname", result.device + "." + result.op);
  set_text(test, "name", result.name);
  set_text(test, "time", detail::message("{:.4f}", result.seconds));
  if (result.outcome == Outcome::passed) return;
  const bool lost = result.outcome == Outcome::crashed || result.outcome == Outcome::timed_out;
  const char* tag = lost ? "error" : fails_the_run(result.outcome) ? "failure" : "skipped";
  const pugi::xml_node cause = test.append_child(tag);
  set_text(cause, "type", verdict_of(result));
  set_text(cause, "message", result.message);
  cause.text() = fit_for_xml(result.rerun).c_str();
}

}  // namespace

std::string junit_report(const Run& run) {
  pugi::xml_document document;
  const pugi::xml_node declaration = document.append_child(pugi::node_declaration);
  set_text(declaration, "version", "1.0");
  set_text(declaration, "encoding", "UTF-8");
  pugi::xml_node suites = document.append_child("testsuites");
  set_text(suites, "name", "parity");
  for (const Target& target : run.targets) {
    const auto count = [&](Outcome outcome) { return count_on(run, target, outcome); };
    pugi::xml_node suite = suites.append_child("testsuite");
    set_text(suite, "name", target.device);
    suite.append_attribute("tests") =
        std::ranges::count(run.results, target.device, &Result::device);
    suite.append_attribute("failures") = count(Outcome::failed) + count(Outcome::xpassed);
    suite.append_attribute("errors") = count(Outcome::crashed) + count(Outcome::timed_out);
    suite.append_attribute("skipped") =
        count(Outcome::unsupported) + count(Outcome::xfailed) + count(Outcome::out_of_memory);
    for (const Result& result : run.results) {
      if (result.device == target.device) add_case(suite, result);
    }
  }
  std::ostringstream text;
  document.save(text, "  ");
  return std::move(text).str();
}

}  // namespace gunwale::parity
