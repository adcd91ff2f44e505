# Every target makes the environment that it needs. PYTHON picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_VENV := .venv-tf215
MODELS_VENV := .venv-models
BENCH_VENV := .venv-bench
PROTOC_VENV := .venv-protoc
PROTOS := $(wildcard bakeline/protos/*.proto)

# CuPy's wheel must match the driver's CUDA version. Without a GPU there is none to install.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/\1/p')
# CUDA 13 dropped the cards before compute capability 7.5. Its drivers run CUDA 12 too.
OLD_CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 + 0 > 0 && $$1 < 7.5')
CUDA_MAJOR := $(if $(and $(CUDA_MAJOR),$(OLD_CARDS)),12,$(CUDA_MAJOR))
# CI adds ",frameworks", for the tests that hand batches to PyTorch and JAX.
MORE_EXTRAS ?=
EXTRAS := volumes,test,lint$(MORE_EXTRAS)$(if $(CUDA_MAJOR),$(shell echo ,)cuda$(CUDA_MAJOR))

.PHONY: demo test test-oldest test-models sanitize memcheck racecheck bench lint protos check-protos

demo: $(VENV)/ready
	$(BIN)/bakeline demo --output_dir=demo_output

# A few GPU tests take all of the card's memory on purpose, so there the tests run one at a time.
test: $(VENV)/ready
	$(BIN)/pytest $(if $(CUDA_MAJOR),,--numprocesses=2 --dist=loadfile)

# TensorFlow 2.15 is the oldest that we support, and the last with Estimator. It needs Python <= 3.11.
test-oldest: $(OLDEST_VENV)/ready
	$(OLDEST_VENV)/bin/pytest --numprocesses=2 tests/builders/detection/test_examples.py tests/builders/detection/test_golden.py

# The RetinaNet examples, the table of models, and the comparisons with torchvision. Their libraries take 7 GB.
test-models: $(MODELS_VENV)/ready
	$(MODELS_VENV)/bin/python -c "import keras_hub, torchvision, transformers, ultralytics"
	$(MODELS_VENV)/bin/pytest --numprocesses=2 tests/docs/test_models.py tests/docs/test_examples.py \
	  tests/builders/test_classification.py -k "test_models or a_detector_learns or torchvision"

# Needs a GPU, and compute-sanitizer from the CUDA toolkit. The largest and the PyTorch tests are too
# slow under it. racecheck loses track of launches from several host threads, or stalls in its own
# lock, so it leaves those tests out.
sanitized = compute-sanitizer --tool $(1) --error-exitcode 9 $(BIN)/python -m pytest \
  -p tests.unpooled tests/kernels -m gpu -k "not two_to_the_31 and not torch $(2)"

sanitize: memcheck racecheck

memcheck: $(VENV)/ready
	$(call sanitized,memcheck)

racecheck: $(VENV)/ready
	$(call sanitized,racecheck,and not threads)

# The figures of docs/performance.md. Without a GPU, the CPU's alone.
BENCHMARKS ?= skeletons foreground entropy bridge chain volumes cohort detection breadth mosaic classification training ordering bucket startup growth soak

bench: $(BENCH_VENV)/ready
	for name in $(BENCHMARKS); do $(BENCH_VENV)/bin/python -m benchmarks.$$name || exit; done

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

protoc = $(PROTOC_VENV)/bin/python -m grpc_tools.protoc -I. --python_out=$(1) --pyi_out=$(1) $(PROTOS)

protos: $(PROTOC_VENV)/ready
	$(call protoc,.)
	$(PYTHON) docs/config_reference.py

check-protos: $(PROTOC_VENV)/ready
	rm -rf build/protos && mkdir -p build/protos
	$(call protoc,build/protos)
	diff -r -x '*.proto' -x '__*' build/protos/bakeline/protos bakeline/protos \
	  || { echo 'The generated modules are stale: run "make protos".'; exit 1; }

$(VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

$(OLDEST_VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/pip install --quiet "tensorflow==2.15.*" --editable "." pytest pytest-timeout pytest-xdist hypothesis
	touch $@

# KerasHub 0.32 cannot be imported with Keras 3.16. Ultralytics asks for an OpenCV that needs a display's libraries.
$(MODELS_VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(MODELS_VENV)
	$(MODELS_VENV)/bin/pip install --quiet --editable ".[volumes,test]" keras-hub "keras<3.16" \
	  torch==2.14.1 torchvision==0.29.1 transformers timm matplotlib opencv-python-headless polars psutil
	$(MODELS_VENV)/bin/pip install --quiet --no-deps ultralytics
	touch $@

# SKOOTS needs none of its many requirements for the functions that we time.
$(BENCH_VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/pip install --quiet --editable ".[$(EXTRAS)]" batchgenerators matplotlib monai pymatting torch torchvision ultralytics \
	  $(if $(CUDA_MAJOR),nvidia-dali-cuda$(CUDA_MAJOR)0)
	$(BENCH_VENV)/bin/pip install --quiet --no-deps skoots
	touch $@

# What this old protoc generates loads on every protobuf from 4.21 on. Its wheels end at Python 3.11.
$(PROTOC_VENV)/ready:
	$(PYTHON) -m venv $(PROTOC_VENV)
	$(PROTOC_VENV)/bin/pip install --quiet grpcio-tools==1.51.3 "setuptools<80"
	touch $@
