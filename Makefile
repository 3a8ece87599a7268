.PHONY: demo test generate bench

demo:
	@scripts/demo.sh

# ONLY=text runs just the tests whose names hold that text.
test:
	@scripts/test.sh $(ONLY)

generate:
	@scripts/generate.sh

bench:
	@benches/operator-scale.sh
