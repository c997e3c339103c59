// Package codectest encodes and decodes Thrift without an IDL. It uses only the Apache library, so tests can send
// messages of any revision and share no code with thriftcodec.
package codectest

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/thrift/lib/go/thrift"
)

// A value is a bool, int16, int32, int64, string or one of these. An int is written as an i32.
type (
	// Struct maps field IDs to values.
	Struct map[int16]any
	// List contains values of one type.
	List []any
	// Map has enum keys, like every map in the Corona IDL.
	Map map[int32]any
)

type Message struct {
	Method string
	Kind   thrift.TMessageType
	Seq    int32
	Body   Struct
}

// NewCall returns a call whose args have field IDs from 1. A nil argument is omitted.
func NewCall(method string, args ...any) Message {
	body := Struct{}
	for i, arg := range args {
		if arg != nil {
			body[int16(i+1)] = arg
		}
	}
	return Message{Method: method, Kind: thrift.CALL, Seq: 7, Body: body}
}

// Bytes encodes the message without a frame.
func (m Message) Bytes() []byte {
	memory := thrift.NewTMemoryBuffer()
	out := thrift.NewTBinaryProtocolConf(memory, nil)
	panicOnError(out.WriteMessageBegin(context.Background(), m.Method, m.Kind, m.Seq))
	writeValue(context.Background(), out, m.Body)
	return memory.Bytes()
}

// FrameMessage prefixes message with its length.
func FrameMessage(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)
}

// FormatOutcome formats a reply as "ok", "throws ID" or "exception KIND".
func (m Message) FormatOutcome() string {
	if m.Kind == thrift.EXCEPTION {
		return fmt.Sprint("exception ", m.Body[2])
	}
	for id := range m.Body {
		if id != 0 {
			return fmt.Sprint("throws ", id)
		}
	}
	return "ok"
}

// FormatSchema formats the field IDs and types of value, without its contents. A list has the schema of its first
// element.
func FormatSchema(value any) string {
	var parts []string
	switch value := value.(type) {
	case Struct:
		for _, id := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, fmt.Sprint(id, ":", FormatSchema(value[id])))
		}
	case Map:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, fmt.Sprint(key, "=", FormatSchema(value[key])))
		}
	case List:
		for _, entry := range value[:min(len(value), 1)] {
			parts = append(parts, FormatSchema(entry))
		}
	default:
		return getThriftType(value).String()
	}
	return getThriftType(value).String() + "{" + strings.Join(parts, " ") + "}"
}

func getThriftType(value any) thrift.TType {
	switch value.(type) {
	case bool:
		return thrift.BOOL
	case int16:
		return thrift.I16
	case int, int32:
		return thrift.I32
	case int64:
		return thrift.I64
	case string:
		return thrift.STRING
	case List:
		return thrift.LIST
	case Map:
		return thrift.MAP
	}
	return thrift.STRUCT
}

func getElementType(values []any) thrift.TType {
	if len(values) == 0 {
		return thrift.STRUCT
	}
	return getThriftType(values[0])
}

func writeValue(ctx context.Context, out thrift.TProtocol, value any) {
	switch value := value.(type) {
	case bool:
		panicOnError(out.WriteBool(ctx, value))
	case int16:
		panicOnError(out.WriteI16(ctx, value))
	case int:
		panicOnError(out.WriteI32(ctx, int32(value)))
	case int32:
		panicOnError(out.WriteI32(ctx, value))
	case int64:
		panicOnError(out.WriteI64(ctx, value))
	case string:
		panicOnError(out.WriteString(ctx, value))
	case List:
		panicOnError(out.WriteListBegin(ctx, getElementType(value), len(value)))
		for _, entry := range value {
			writeValue(ctx, out, entry)
		}
	case Map:
		panicOnError(out.WriteMapBegin(ctx, thrift.I32, getElementType(slices.Collect(maps.Values(value))), len(value)))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			writeValue(ctx, out, key)
			writeValue(ctx, out, value[key])
		}
	case Struct:
		for _, id := range slices.Sorted(maps.Keys(value)) {
			panicOnError(out.WriteFieldBegin(ctx, "", getThriftType(value[id]), id))
			writeValue(ctx, out, value[id])
		}
		panicOnError(out.WriteFieldStop(ctx))
	default:
		panic(fmt.Sprintf("cannot write a %T", value))
	}
}

// ParseMessage decodes data, which must be exactly one framed or unframed message.
func ParseMessage(data []byte) (Message, error) {
	if len(data) > 4 && data[0] != 0x80 {
		if size := int(binary.BigEndian.Uint32(data)); size != len(data)-4 {
			return Message{}, fmt.Errorf("frame length is %d, but %d bytes follow", size, len(data)-4)
		}
		data = data[4:]
	}
	memory := thrift.NewTMemoryBuffer()
	_, _ = memory.Write(data)
	m, err := ReadMessage(memory)
	if err == nil && memory.Len() > 0 {
		err = fmt.Errorf("%d bytes follow the message", memory.Len())
	}
	return m, err
}

func ReadMessage(transport thrift.TTransport) (message Message, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	in := thrift.NewTBinaryProtocolConf(transport, &thrift.TConfiguration{TBinaryStrictRead: new(true)})
	if message.Method, message.Kind, message.Seq, err = in.ReadMessageBegin(context.Background()); err == nil {
		message.Body = readValue(context.Background(), in, thrift.STRUCT).(Struct)
	}
	return message, err
}

func readValue(ctx context.Context, in thrift.TProtocol, kind thrift.TType) any {
	switch kind {
	case thrift.BOOL:
		return valueOrPanic(in.ReadBool(ctx))
	case thrift.I16:
		return valueOrPanic(in.ReadI16(ctx))
	case thrift.I32:
		return valueOrPanic(in.ReadI32(ctx))
	case thrift.I64:
		return valueOrPanic(in.ReadI64(ctx))
	case thrift.STRING:
		return valueOrPanic(in.ReadString(ctx))
	case thrift.LIST:
		element, length, err := in.ReadListBegin(ctx)
		panicOnError(err)
		list := List{}
		for range length {
			list = append(list, readValue(ctx, in, element))
		}
		return list
	case thrift.MAP:
		key, element, length, err := in.ReadMapBegin(ctx)
		panicOnError(err)
		pairs := Map{}
		for range length {
			mapKey := readValue(ctx, in, key).(int32)
			pairs[mapKey] = readValue(ctx, in, element)
		}
		return pairs
	case thrift.STRUCT:
		for fields := (Struct{}); ; {
			_, kind, id, err := in.ReadFieldBegin(ctx)
			panicOnError(err)
			if kind == thrift.STOP {
				return fields
			}
			fields[id] = readValue(ctx, in, kind)
		}
	default:
		panic(fmt.Sprint("Corona has no value of type ", kind))
	}
}

func valueOrPanic[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
