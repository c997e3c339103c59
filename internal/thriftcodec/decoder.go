// Package thriftcodec encodes and decodes Thrift's strict binary protocol in byte slices, and transfers framed or
// unframed messages over connections. Unlike the Thrift library, it enforces every limit before it allocates.
package thriftcodec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/apache/thrift/lib/go/thrift"
)

// Limits on one message.
const (
	MaxMessageBytes = 64 << 20
	MaxTextBytes    = 64 << 10 // of one string
	MaxListLength   = 1_000_000
	MaxDepth        = 32
)

// textWindowBytes is the size of the message copies that decoded strings are substrings of. Adjacent strings share one
// allocation, and a retained string pins little extra memory.
const textWindowBytes = 1024

var (
	errNotThrift = errors.New("not a message of Thrift's strict binary protocol")
	errTruncated = errors.New("the message is truncated within a value")
)

type Header struct {
	Method string
	Kind   thrift.TMessageType
	Seq    int32
}

// Decoder reads values from one message. After the first error every read returns zero, so that loops over fields and
// lists terminate. No returned value aliases the message.
type Decoder struct {
	buf []byte
	pos int
	err error

	window      string // a copy of buf from windowStart on
	windowStart int

	source *Reader // non-nil while the message is incomplete
}

// Reset clears the error, and starts decoding message.
func (d *Decoder) Reset(message []byte) { *d = Decoder{buf: message} }

func (d *Decoder) Err() error { return d.err }

// Failf records an error, unless one is already recorded.
func (d *Decoder) Failf(format string, args ...any) { d.setError(fmt.Errorf(format, args...)) }

// RequireField records an error for field if present is false.
func (d *Decoder) RequireField(present bool, field string) {
	if !present {
		d.failMissingField(field)
	}
}

func (d *Decoder) failMissingField(field string) { d.Failf("the required field %s is missing", field) }

func (d *Decoder) setError(err error) {
	if d.err == nil {
		d.err = err
	}
	d.buf, d.pos, d.source = nil, 0, nil
}

func (d *Decoder) RemainingBytes() int { return len(d.buf) - d.pos }

// FinishMessage returns the first error, or an error if part of the message was not read.
func (d *Decoder) FinishMessage() error {
	if d.RemainingBytes() > 0 {
		d.Failf("%d trailing bytes follow the last field; a list may have the wrong element type", d.RemainingBytes())
	}
	return d.err
}

// hasBytes reports whether n more bytes can be read, and records an error otherwise.
func (d *Decoder) hasBytes(n int) bool { return n <= len(d.buf)-d.pos || d.awaitBytes(n) }

func (d *Decoder) awaitBytes(n int) bool {
	err := errTruncated
	if d.source != nil {
		d.buf, err = d.source.fillBuffer(d.pos + n)
	}
	if err != nil {
		d.setError(err)
	}
	return err == nil
}

// ReadUint8 reads one byte, which is also the encoding of a bool and of a type ID.
func (d *Decoder) ReadUint8() byte {
	if !d.hasBytes(1) {
		return 0
	}
	d.pos++
	return d.buf[d.pos-1]
}

func (d *Decoder) ReadInt16() int16 {
	if !d.hasBytes(2) {
		return 0
	}
	d.pos += 2
	return int16(binary.BigEndian.Uint16(d.buf[d.pos-2:]))
}

func (d *Decoder) ReadInt32() int32 {
	if !d.hasBytes(4) {
		return 0
	}
	d.pos += 4
	return int32(binary.BigEndian.Uint32(d.buf[d.pos-4:]))
}

func (d *Decoder) ReadInt64() int64 { return int64(d.ReadInt32())<<32 | int64(uint32(d.ReadInt32())) }

// readBytes reads a string without copying it.
func (d *Decoder) readBytes() []byte {
	n := int(d.ReadInt32())
	if n < 0 || n > MaxTextBytes {
		d.Failf("a string of %d bytes is outside the limit of %d", n, MaxTextBytes)
		return nil
	}
	if !d.hasBytes(n) {
		return nil
	}
	d.pos += n
	return d.buf[d.pos-n : d.pos]
}

// ReadText reads a string, which must be UTF-8.
func (d *Decoder) ReadText() string {
	text := d.readBytes()
	if len(text) == 0 {
		return ""
	}
	if !utf8.Valid(text) {
		d.Failf("the string %.40q is not UTF-8", text)
		return ""
	}
	start := d.pos - len(text)
	if d.pos > d.windowStart+len(d.window) {
		end := max(d.pos, min(start+textWindowBytes, len(d.buf)))
		d.window, d.windowStart = string(d.buf[start:end]), start
	}
	return d.window[start-d.windowStart : d.pos-d.windowStart]
}

func (d *Decoder) ReadHeader() Header {
	kind := d.readVersion()
	return Header{Kind: kind, Method: d.ReadText(), Seq: d.ReadInt32()}
}

func (d *Decoder) readVersion() thrift.TMessageType {
	versionAndType := uint32(d.ReadInt32())
	if versionAndType&thrift.VERSION_MASK != thrift.VERSION_1 {
		d.setError(errNotThrift)
	}
	return thrift.TMessageType(versionAndType & 0xff)
}

// Field combines a field's type and ID for use in a switch. A known ID with another type therefore reaches the default
// case and is skipped, as Thrift requires.
type Field uint32

// A Field is the sum of one of these types and a field ID, such as String + 1.
const (
	Stop   Field = 0
	Bool   Field = thrift.BOOL << 16
	I16    Field = thrift.I16 << 16
	I32    Field = thrift.I32 << 16
	I64    Field = thrift.I64 << 16
	String Field = thrift.STRING << 16
	Struct Field = thrift.STRUCT << 16
	Map    Field = thrift.MAP << 16
	List   Field = thrift.LIST << 16
)

func (f Field) Type() thrift.TType { return thrift.TType(f >> 16) }

// ReadFieldHeader reads the header of the next field, or returns Stop at the end of the struct.
func (d *Decoder) ReadFieldHeader() Field {
	kind := d.ReadUint8()
	if kind == thrift.STOP {
		return Stop
	}
	return Field(kind)<<16 | Field(uint16(d.ReadInt16()))
}

// SeekField advances to the value of field expected in the current struct, and reports whether that field is present.
func (d *Decoder) SeekField(expected Field) bool {
	for field := d.ReadFieldHeader(); field != Stop; field = d.ReadFieldHeader() {
		if field == expected {
			return true
		}
		d.SkipField(field)
	}
	return false
}

// ReadListHeader returns a list's length. A non-empty list must have the element type expected.
func (d *Decoder) ReadListHeader(expected thrift.TType) int {
	actual, n := d.readAnyListHeader()
	if n > 0 && actual != expected {
		d.Failf("list element type is %v, expected %v", actual, expected)
		return 0
	}
	return n
}

// ReadMapHeader returns a map's length. A non-empty map must have the types expectedKey and expectedValue.
func (d *Decoder) ReadMapHeader(expectedKey, expectedValue thrift.TType) int {
	key, value, n := d.readAnyMapHeader()
	if n > 0 && (key != expectedKey || value != expectedValue) {
		d.Failf("map type is %v to %v, expected %v to %v", key, value, expectedKey, expectedValue)
		return 0
	}
	return n
}

func (d *Decoder) readAnyListHeader() (element thrift.TType, n int) {
	element = thrift.TType(d.ReadUint8())
	return element, d.readLength(getMinSize(element))
}

func (d *Decoder) readAnyMapHeader() (key, value thrift.TType, n int) {
	key, value = thrift.TType(d.ReadUint8()), thrift.TType(d.ReadUint8())
	return key, value, d.readLength(getMinSize(key) + getMinSize(value))
}

// readLength reads a collection's length, and checks that the message has at least elementSize bytes for each element.
func (d *Decoder) readLength(elementSize int) int {
	length := int(d.ReadInt32())
	if length < 0 || length > MaxListLength {
		d.Failf("a list of %d entries is outside the limit of %d", length, MaxListLength)
		return 0
	}
	if !d.hasBytes(length * elementSize) {
		return 0
	}
	return length
}

// fixedSizes maps a Thrift type to its encoded size, or to zero if the size is variable.
var fixedSizes = [256]int{
	thrift.BOOL: 1, thrift.BYTE: 1, thrift.I16: 2, thrift.I32: 4, thrift.I64: 8, thrift.DOUBLE: 8, thrift.UUID: 16,
}

func getMinSize(kind thrift.TType) int {
	if kind == thrift.STRING {
		return 4
	}
	return max(fixedSizes[kind], 1)
}

func (d *Decoder) SkipField(field Field) { d.skipValue(field.Type(), MaxDepth) }

func (d *Decoder) skipValue(kind thrift.TType, depth int) {
	if size := fixedSizes[kind]; size > 0 {
		if d.hasBytes(size) {
			d.pos += size
		}
		return
	}
	if kind == thrift.STRING {
		d.readBytes()
		return
	}
	if depth == 0 {
		d.Failf("values are nested deeper than the limit of %d", MaxDepth)
		return
	}
	switch kind {
	case thrift.STRUCT:
		for field := d.ReadFieldHeader(); field != Stop; field = d.ReadFieldHeader() {
			d.skipValue(field.Type(), depth-1)
		}
	case thrift.LIST, thrift.SET:
		for element, n := d.readAnyListHeader(); n > 0 && d.err == nil; n-- {
			d.skipValue(element, depth-1)
		}
	case thrift.MAP:
		for key, value, n := d.readAnyMapHeader(); n > 0 && d.err == nil; n-- {
			d.skipValue(key, depth-1)
			d.skipValue(value, depth-1)
		}
	default:
		d.Failf("%d is not a Thrift type", byte(kind))
	}
}
