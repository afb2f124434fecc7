# make && ./norm
CXXFLAGS ?= -O2

norm: main.o
	$(CXX) $(LDFLAGS) $^ $(TORCH_LDLIBS) -o $@

%.o: %.cpp torch.mk
	torchlink-cc $(CXX) $(TORCH_CXXFLAGS) $(CPPFLAGS) $(CXXFLAGS) -MMD -MP -c $< -o $@

# torchlink rewrites the file only when the runtime has changed, and then everything is rebuilt.
torch.mk: FORCE
	@torchlink flags --format make -o $@

clean:
	$(RM) norm *.o *.d torch.mk

.PHONY: clean FORCE

include torch.mk
-include main.d
