# Entry points. Each installs what it lacks; docs/internals/development.md describes them.

PRESET ?= release
PYTHON ?= python3
VENV ?= .venv
BUILD := build/$(PRESET)

# Expanded as each recipe starts, so that a ccache installed by an earlier one is found.
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER = $(CMAKE_CXX_COMPILER_LAUNCHER)
# With these, two build folders share the objects that use a precompiled header.
export CCACHE_BASEDIR = $(CURDIR)
export CCACHE_SLOPPINESS = pch_defines,time_macros,include_file_ctime,include_file_mtime

.PHONY: build configure demo test test-cpp test-package test-python test-parity test-large \
        test-vulkan test-vulkan-sample test-sanitize test-arm test-macos docs fuzz bench lint lint-quick tidy format \
        clean wheel install-python build-tools vulkan-tools lint-tools
# Ninja already uses every core, and two of them must not share a build directory.
.NOTPARALLEL:

build: configure
	cmake --build --preset $(PRESET)

configure: build-tools
	cmake --preset $(PRESET)

demo: configure
	cmake --build --preset $(PRESET) --target gunwale_demo
	$(BUILD)/bin/gunwale_demo

test: test-cpp test-package test-python test-parity test-vulkan-sample

test-cpp: build vulkan-tools
	ctest --preset $(PRESET)

test-package: build
	scripts/test-package.sh $(BUILD)

test-python: install-python $(VENV)/cli-tests.installed
	GUNWALE_CLI=$(abspath $(BUILD))/bin/gunwale $(VENV)/bin/python -m pytest tests/cli
	$(VENV)/bin/python -m pytest tests/python
	GUNWALE_CLI=$(abspath $(BUILD))/bin/gunwale $(VENV)/bin/python -m pytest tests/docs

# With no --device, parity runs on the CPU and on every GPU.
test-parity: install-python
	@scripts/setup.sh browser
	$(BUILD)/bin/gunwale parity --html $(BUILD)/parity.html --junit $(BUILD)/parity.xml
	GUNWALE_CLI=$(abspath $(BUILD))/bin/gunwale $(VENV)/bin/python -m pytest tests/parity

# Compiling the shaders is most of a software driver's time, and each worker does it anew.
VULKAN_PARITY = GUNWALE_VULKAN_VALIDATION=1 $(BUILD)/bin/gunwale parity --device vulkan --jobs 1

test-vulkan-sample: build vulkan-tools
	$(VULKAN_PARITY) --dtype float16 --dtype float32 --dtype complex64 --dtype float64

# CancellingPartWay starts on 10^11 pairs, of which one tile takes a software driver minutes.
test-vulkan: build vulkan-tools
	$(VULKAN_PARITY)
	GUNWALE_VULKAN_VALIDATION=1 GUNWALE_REQUIRE_VULKAN=1 \
	  $(BUILD)/bin/gunwale_tests --gtest_filter='*vulkan*-*CancellingPartWay*'

wheel:
	scripts/wheel.sh

docs: build
	$(BUILD)/bin/gunwale parity --support > docs/support.md

test-large: install-python $(VENV)/cli-tests.installed
	cmake --build --preset $(PRESET) --target gunwale_large_tests
	$(BUILD)/bin/gunwale_large_tests
	$(BUILD)/bin/gunwale parity --large
	$(VENV)/bin/python -m pytest -m large tests/python
	GUNWALE_CLI=$(abspath $(BUILD))/bin/gunwale $(VENV)/bin/python -m pytest -m large tests/cli
	GUNWALE_CLI=$(abspath $(BUILD))/bin/gunwale $(VENV)/bin/python -m pytest -m large tests/parity

test-sanitize:
	$(MAKE) test-cpp PRESET=asan
	$(MAKE) test-cpp PRESET=tsan

test-arm: build-tools
	@scripts/setup.sh arm
	scripts/test-arm.sh

# The build is configured and never run: it gives each file its flags.
test-macos: build-tools $(VENV)/tools.installed $(VENV)/macos.installed
	cmake --preset cpu -B build/macos --log-level=ERROR -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DGUNWALE_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python >/dev/null
	$(VENV)/bin/python scripts/compile_for_macos.py build/macos $(ARGS)

fuzz: build-tools $(VENV)/cli-tests.installed
	@scripts/setup.sh fuzz
	scripts/fuzz.sh $(VENV) $(PARSERS)

bench: build $(VENV)/tools.installed $(VENV)/bench.installed
	scripts/install-python.sh $(BUILD) $(VENV) .
	. $(VENV)/bin/activate && python benchmarks/run.py $(ARGS)

lint: lint-quick tidy

# mypy reads the types of the packages that the sources import, so those must be installed.
lint-quick: lint-tools install-python
	scripts/lint.sh $(VENV)

tidy: lint-tools
	scripts/tidy.sh $(VENV)

format: lint-tools
	scripts/cpp-files.sh | xargs clang-format -i
	$(VENV)/bin/ruff check --quiet --select I --fix
	$(VENV)/bin/ruff format

clean:
	rm -rf build

install-python: build $(VENV)/tools.installed
	scripts/install-python.sh $(BUILD) $(VENV) '.[test]'

build-tools:
	@scripts/setup.sh build

vulkan-tools:
	@scripts/setup.sh vulkan

lint-tools: $(VENV)/tools.installed
	@scripts/setup.sh lint

$(VENV)/bin/pip:
	@PYTHON=$(PYTHON) scripts/setup.sh python
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: scripts/requirements/%.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
