// Package idl embeds the Thrift IDL files, from which gen-go/ is generated.
package idl

import "embed"

//go:generate sh generate.sh

// Files contains every .thrift file.
//
//go:embed *.thrift
var Files embed.FS
