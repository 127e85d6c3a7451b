# The front door of a checkout. docs/guide/building.md describes the targets.
CHIPS ?= all
CMAKE_OPTIONS ?=
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PROMPT ?= Why is the sky blue?

TEST_CHIPS := sm_90 gfx942 gfx1151
ASAN := address,undefined
SAME_KERNELS := -DBROLLY_KERNELS_FROM=$(CURDIR)/build
# The fakes check their kernels' accesses themselves, so CI sanitizes the host code of few chips.
REPEATED := '^(pytest\.hip|kernels\.(sm_90|gfx1151|gfx942_portable))$$'
NO_TESTS := -DBROLLY_BUILD_TESTS=OFF
JOBS := $(shell nproc)
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.deps/bin

# ONNX Runtime's wheels would report every test's sessions to Microsoft.
export ORT_DISABLE_TELEMETRY := 1

# With ccache, the sanitizer builds reuse the fakes' kernels of the first.
export CCACHE_NOHASHDIR := 1

# $(call configure,FOLDER,CHIPS,OPTIONS)
configure = CC=clang-22 CXX=clang++-22 cmake -S . -B $(1) -G Ninja --log-level=WARNING \
	-DCMAKE_C_COMPILER_LAUNCHER="$$(command -v ccache)" -DBROLLY_CHIPS="$(2)" \
	-DBROLLY_BUILD_TESTS=ON -DBROLLY_WERROR=ON $(3) $(CMAKE_OPTIONS)
build = cmake --build $(1) -j $(JOBS)
ctest = ctest --test-dir $(1) -j $(JOBS) --output-on-failure --no-tests=error
without_backends = $(call configure,$(1),$(2),$(3)) && \
	$(call build,$(1)) -t ep_test $(if $(2),fake_hip) && $(call ctest,$(1)) -R '^ep\.(cpu|hip)$$'

.PHONY: all wheel windows run test test-full test-release stress lint clean test-tools test-build
.NOTPARALLEL:

all: test-tools
	$(call configure,build,$(CHIPS))
	$(call build,build)

wheel:
	tools/bootstrap
	rm -f dist/*linux*.whl
	BROLLY_CHIPS="$(CHIPS)" pip wheel --no-deps --wheel-dir dist .

# A library with no GPU code can already tell which chips are present.
run:
	tools/bootstrap
	test -f build/libbrolly.so || { $(call configure,build,,$(NO_TESTS)) && $(call build,build); }
	chips=$$(python3 tools/present_chips.py build/libbrolly.so) && \
		$(call configure,build,$$chips,$(NO_TESTS))
	$(call build,build)
	brolly chat "$$MODEL" --prompt "$$PROMPT"
run: export MODEL := $(MODEL)
run: export PROMPT := $(PROMPT)

windows:
	tools/bootstrap windows
	$(call configure,build-windows,$(CHIPS),--toolchain cmake/mingw.cmake)
	$(call build,build-windows) -t brolly d3d12_frames
	BROLLY_WHEEL_LIBRARY=build-windows/brolly.dll pip wheel --no-deps --wheel-dir dist .

test: lint
	$(call ctest,build) -LE 'slow|stress'
	$(call configure,build-asan,$(TEST_CHIPS),-DBROLLY_SANITIZE=$(ASAN) $(SAME_KERNELS))
	$(call build,build-asan)
	$(call ctest,build-asan) -LE 'slow|stress' -E $(REPEATED)
	$(call configure,build-tsan,$(TEST_CHIPS),-DBROLLY_SANITIZE=thread $(SAME_KERNELS))
	$(call build,build-tsan) -t runtime_test stream_file fake_cuda fake_hip
	$(call ctest,build-tsan) -L runtime -LE 'slow|stress'
	$(call without_backends,build-hip-only,gfx942,-DBROLLY_WITH_CUDA=OFF $(SAME_KERNELS))
	$(call without_backends,build-cpu-only,,-DBROLLY_WITH_CUDA=OFF -DBROLLY_WITH_HIP=OFF)

test-full: test all
	tools/bootstrap torch
	tools/bootstrap wine-python
	tools/bootstrap libraries
	tools/bootstrap exporters
	tools/bootstrap published
	$(call ctest,build) -L slow
	$(call ctest,build) -R '^(kernels\.(sm|gfx)|amd\.code|vendor\.cubins)'
	$(call ctest,build-asan) -R cycles
	$(call ctest,build-asan) -R $(REPEATED)

test-release: wheel test-build
	pytest tests/release

# Each backend soaks for an hour, so all three run at once.
stress: test-build
	$(call ctest,build) -L stress -j 3

lint: test-build
	tools/lint

clean:
	rm -rf build build-*

test-tools:
	tools/bootstrap test

test-build: test-tools
	$(call configure,build,$(TEST_CHIPS))
	$(call build,build)
