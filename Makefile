PREFIX ?= /usr/local
# Flags for bench/run.py, such as: make bench BENCH="--only all_reduce"
BENCH ?=
# How long each fuzz target runs, and which do; by default all.
FUZZ_SECONDS ?= 120
FUZZ ?=
# Which of conda-forge's versions test-ucx takes, such as 1.14.
UCX ?= current
# Test programs that test, asan and tsan leave out, as a regular expression.
SKIP ?=
# Folders of tests/ that they do not even build, likewise.
SKIP_FOLDERS ?=

.PHONY: build demo test asan tsan soak fuzz clang aarch64 lint bench install packages
.PHONY: test-python test-pytorch-suite bench-torch bench-moe bench-perplexity python-env
.PHONY: wheel test-wheel test-frameworks bench-frameworks
.PHONY: gpu-programs gpu-check gpu-bundle systems test-ucx
.NOTPARALLEL:

# Two tests for each core, since many wait out a timeout. Counted here, since nproc obeys the
# OMP_NUM_THREADS that tsan sets.
tests_at_once := $(shell echo $$((2 * $$(nproc))))
configure = cmake --preset $(1) --log-level=WARNING
check = $(call configure,$(1)) -DTUTTI_SKIP_FOLDERS='$(SKIP_FOLDERS)' && cmake --build build/$(1) && \
        ctest --test-dir build/$(1) --output-on-failure --no-tests=error -j $(tests_at_once) \
          $(if $(SKIP),-E '$(SKIP)')

build: packages
	$(call configure,release)
	cmake --build build/release --target tutti tutti_cli tutti_cann tutti_modules

demo: build
	build/release/bin/tutti bench all_reduce -n 2 --max-bytes 16M --factor 8

test: packages
	@scripts/install-packages network
	@scripts/install-nvcc
	$(call check,release)
	$(MAKE) test-python

test-python test-pytorch-suite test-frameworks bench-torch bench-moe bench-frameworks bench-perplexity: \
  export TUTTI_CACHE_DIR = $(CURDIR)/build/shim

# The packages are installed without bytecode, so the first import must be free to write it.
unexport PYTHONDONTWRITEBYTECODE

test-python: python-env
	@scripts/install-packages network
	build/python/bin/pytest -q tests/python 'tests/frameworks/test_frameworks.py::test_script[fsdp2_checkpoints]'

# PyTorch's own tests of a backend. They take several minutes.
test-pytorch-suite: python-env
	build/python/bin/python tests/python/pytorch_suite.py
	WORLD_SIZE=4 build/python/bin/python tests/python/pytorch_suite.py \
	  -k test_gather_object -k test_new_subgroups_with_group_param

# The PyTorch releases that the wheel is ready-built for, and that test-wheel tries.
TORCH ?= 2.10.0 2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0

wheel:
	scripts/wheel $(TORCH)

test-wheel:
	scripts/test-wheel $(TORCH)

test-frameworks: python-env
	scripts/frameworks-env
	build/python/bin/pytest -q tests/frameworks

bench-frameworks: python-env
	scripts/frameworks-env
	build/python/bin/python bench/frameworks_race.py $(BENCH)

# By default every process that ends under ThreadSanitizer first sleeps for a second.
tsan: export TSAN_OPTIONS = atexit_sleep_ms=0
# It cannot see how the matrix library's threads synchronise.
tsan: export OMP_NUM_THREADS = 1

# GCC's runtime can misjudge the bounds of a loaded library's thread-local storage, and its leak
# check then crashes.
asan: export ASAN_OPTIONS = intercept_tls_get_addr=0

asan tsan: packages
	$(call check,$@)

clang:
	@scripts/install-packages build clang
	$(call configure,clang)
	cmake --build build/clang

# Under emulation, which has this machine's memory order and not Arm's.
aarch64:
	@scripts/install-packages build aarch64
	scripts/arm-sysroot
	$(call configure,aarch64)
	cmake --build build/aarch64 --target kernels_test engine_test api_test
	ctest --test-dir build/aarch64 --output-on-failure --no-tests=error \
	  -R '^(kernels|engine|collectives)_test$$'

# Other systems' compilers and libraries: see docs/building.md.
quick_tests = ^(base|collectives|fused|kernels|program|reading)_test$$
systems:
	scripts/in-system debian-13 make demo
	for system in oldest middle newest; do \
	  scripts/in-system $$system $(call configure,dev) && \
	  scripts/in-system $$system cmake --build build/dev && \
	  scripts/in-system $$system ctest --test-dir build/dev --output-on-failure --no-tests=error \
	    -R '$(quick_tests)' || exit; \
	done

# Debian 12's UCX is too old for RMA and the rendezvous protocol, so `make test` runs neither.
test-ucx: packages
	$(call configure,dev)
	cmake --build build/dev --target transport_test api_test engine_test recovery_test
	scripts/with-ucx $(UCX) ctest --test-dir build/dev --output-on-failure --no-tests=error \
	  -j $(tests_at_once) -R '^transport_test$$|_ucx$$'

fuzz:
	@scripts/install-packages build fuzz
	$(call configure,fuzz)
	cmake --build build/fuzz --target tutti_fuzz
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ)

# The long form of tests/recovery. SOAK_SEED chooses other jobs: see docs/reliability.md.
soak: packages
	$(call configure,release)
	cmake --build build/release --target soak_test limits_test recovery_test
	SOAK_FAULTS=1000 SOAK_CALLS=10000000 SOAK_FLOOD=150000 build/release/bin/soak_test
	SOAK_CYCLES=10000 SOAK_SWEEP=1 build/release/bin/limits_test
	SOAK_SIMULATIONS=100000 build/release/bin/recovery_test --gtest_filter='Membership.*'
	SCALE_HOSTS=32 TUTTI_ENCRYPT=always build/release/bin/recovery_test --gtest_filter='Scale.*'

lint:
	scripts/lint

bench:
	@scripts/install-packages build python
	python3 bench/run.py $(BENCH)

bench-perplexity: python-env
	build/python/bin/tutti run -n 2 -- build/python/bin/python bench/perplexity.py $(BENCH)

bench-torch: python-env
	build/python/bin/python bench/torch_race.py $(BENCH)

bench-moe: python-env
	build/python/bin/python bench/moe_race.py $(BENCH)

gpu-programs: packages
	@scripts/install-nvcc
	$(call configure,release)
	@grep -q tutti_cuda.so build/release/build.ninja || \
	  { echo "This needs nvcc 12.0 or later on the PATH." >&2; exit 1; }
	cmake --build build/release --target cuda_test cuda_race

gpu-check: gpu-programs python-env
	TUTTI_CACHE_DIR=$(CURDIR)/build/shim scripts/gpu-check --python build/python/bin/python

# For a GPU machine that cannot build or install anything.
gpu-bundle: gpu-programs python-env
	python3 bench/run.py --only-build mpich
	scripts/gpu-bundle --mpich build/mpi/mpich build/release dist/tutti-gpu-check.tar.gz build/python/bin/python build/wheel/*.whl

install: build
	cmake --install build/release --prefix "$(PREFIX)"

packages:
	@scripts/install-packages build

python-env:
	scripts/python-env
