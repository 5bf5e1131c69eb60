# The C++ demo and tests. The top Makefile defines BIN and `setup`.
.PHONY: demo-cpp test-cpp

DEMO_CPP := build/demo-cpp
COMMA := ,

demo-cpp: setup
	@echo '#include <stb/stb_image.h>' | $(CXX) -E -x c++ - >/dev/null 2>&1 \
	  || { echo "The example needs stb_image: apt-get install libstb-dev"; exit 1; }
	mkdir -p $(DEMO_CPP)
	$(BIN)/python examples/train_lenet.py --output $(DEMO_CPP) --export
	$(BIN)/hybrid-tools compile $(DEMO_CPP)/lenet-symbol.json $(DEMO_CPP)/lenet-0000.params \
	  --input data:1,1,32,32 -o $(DEMO_CPP)/lenet.so
	eval "$(CXX) -std=c++17 -O2 -s $$($(BIN)/hybrid-tools config --cxxflags) examples/cpp/classify_digit.cpp \
	  $$($(BIN)/hybrid-tools config --libs) -o $(DEMO_CPP)/classify_digit"
	$(DEMO_CPP)/classify_digit $(DEMO_CPP)/lenet.so examples/cpp/seven.png

# $(call run-cpp-tests,folder,CMake options)
run-cpp-tests = export PATH="$(abspath $(BIN)):$$PATH" && cmake -S cpp -B $(1) -DHYBRID_TESTS=ON $(2) \
  && cmake --build $(1) --parallel 4 && cd $(1) && ctest --output-on-failure

test-cpp: setup
	$(call run-cpp-tests,build/cpp-release,-DCMAKE_BUILD_TYPE=Release)
	$(call run-cpp-tests,build/cpp-sanitized,-DHYBRID_SANITIZE="address$(COMMA)undefined")
	$(call run-cpp-tests,build/cpp-races,-DHYBRID_SANITIZE=thread)
