package thriftcodec

import (
	"encoding/binary"

	"github.com/apache/thrift/lib/go/thrift"
)

const frameHeaderBytes = 4

// An Encoder appends one message to a buffer.
type Encoder struct {
	buf    []byte
	start  int
	framed bool
}

// BeginMessage appends a message header to buf, preceded by a frame header if framed is true.
func (e *Encoder) BeginMessage(buf []byte, header Header, framed bool) {
	*e = Encoder{buf: buf, start: len(buf), framed: framed}
	if framed {
		e.WriteInt32(0)
	}
	e.WriteInt32(int32(thrift.VERSION_1 | uint32(header.Kind)))
	e.WriteText(header.Method)
	e.WriteInt32(header.Seq)
}

// EndMessage sets the frame's length, resets the Encoder, and returns the buffer.
func (e *Encoder) EndMessage() []byte {
	buf := e.buf
	if e.framed {
		binary.BigEndian.PutUint32(buf[e.start:], uint32(len(buf)-e.start-frameHeaderBytes))
	}
	*e = Encoder{}
	return buf
}

// WriteFieldHeader starts field. The caller writes the value next.
func (e *Encoder) WriteFieldHeader(field Field) *Encoder {
	e.buf = append(e.buf, byte(field>>16), byte(field>>8), byte(field))
	return e
}

// WriteStop ends a struct.
func (e *Encoder) WriteStop() { e.WriteUint8(thrift.STOP) }

func (e *Encoder) WriteUint8(v byte) { e.buf = append(e.buf, v) }

func (e *Encoder) WriteBool(v bool) {
	if v {
		e.WriteUint8(1)
	} else {
		e.WriteUint8(0)
	}
}

func (e *Encoder) WriteInt16(v int16) { e.buf = binary.BigEndian.AppendUint16(e.buf, uint16(v)) }

func (e *Encoder) WriteInt32(v int32) { e.buf = binary.BigEndian.AppendUint32(e.buf, uint32(v)) }

func (e *Encoder) WriteInt64(v int64) { e.buf = binary.BigEndian.AppendUint64(e.buf, uint64(v)) }

func (e *Encoder) WriteText(v string) {
	e.buf = append(binary.BigEndian.AppendUint32(e.buf, uint32(len(v))), v...)
}

func (e *Encoder) WriteListHeader(element thrift.TType, n int) {
	e.WriteUint8(byte(element))
	e.WriteInt32(int32(n))
}

func (e *Encoder) WriteMapHeader(key, value thrift.TType, n int) {
	e.WriteUint8(byte(key))
	e.WriteListHeader(value, n)
}
