#!/bin/sh
# Lists the tests that build for Linux but not for this system.
set -eu

tests() {
	GOOS=$1 go list -f '{{range .TestGoFiles}}{{println $.ImportPath .}}{{end}}{{range .XTestGoFiles}}{{println $.ImportPath .}}{{end}}' ./... |
		sed "s|^$(go list -m)/||"
}

echo "Left out, because they need Linux:"
tests linux | grep -vxF "$(tests "$(go env GOOS)")" | cut -d' ' -f1 | uniq -c |
	while read -r files package; do echo "  $package (test files: $files)"; done
