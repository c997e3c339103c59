#!/bin/sh
# Rebuilds gen-go/ from every IDL file in this directory. Run it as `go generate ./thrift`.
set -eu
cd "$(dirname "$0")"

# The generated code depends on the compiler version.
if ! thrift --version 2>/dev/null | grep -q ' 0\.22\.'; then
	echo "generate.sh: expected version 0.22 of the Thrift compiler on PATH" >&2
	exit 1
fi

# Generate into a temporary directory, so that a compile error leaves gen-go/ unchanged.
output_directory=$(mktemp -d)
trap 'rm -rf "$output_directory"' EXIT
for idl_file in *.thrift; do
	thrift --gen go:skip_remote,package_prefix=corona/gen-go/ -out "$output_directory" "$idl_file"
done
gofmt -w "$output_directory"
rm -rf ../gen-go
mkdir ../gen-go
cp -R "$output_directory"/. ../gen-go
