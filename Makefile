.PHONY: demo test test-fast soak fuzz generate bench

demo:
	@scripts/demo.sh

# ONLY=text runs just the tests whose names hold that text.
test:
	@scripts/test.sh $(ONLY)

# Formatting, Clippy, and the tests that need no server.
test-fast:
	@scripts/test-fast.sh $(ONLY)

# FAULTS is their number in each fault test, SEED picks other ones, and ONLY is `delivery` or `convergence`.
soak:
	@RDI_FAULTS=$(or $(FAULTS),1000) RDI_SEED=$(or $(SEED),1) scripts/soak.sh $(ONLY)

# SECONDS_EACH is how long each decoder is fuzzed.
fuzz:
	@scripts/fuzz.sh $(or $(SECONDS_EACH),180)

generate:
	@scripts/generate.sh

# ONLY names parts of benches/speed/main.py, and leaves out the operator. RUNS=5 gives medians of the rates and the lag.
bench:
	@benches/speed.sh $(ONLY)
	@$(if $(ONLY),,benches/operator-scale.sh)
