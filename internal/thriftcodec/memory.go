package thriftcodec

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/apache/thrift/lib/go/thrift"
)

// InMemoryProtocol reads the binary protocol from a complete message. It decodes the most frequent types directly,
// because the library checks the context's deadline for each integer and copies each large value twice.
type InMemoryProtocol struct {
	*thrift.TBinaryProtocol
	message *thrift.TMemoryBuffer
}

// NewInMemoryProtocol returns a protocol whose binary values alias message, so message must not be reused.
func NewInMemoryProtocol(message *thrift.TMemoryBuffer) InMemoryProtocol {
	return InMemoryProtocol{thrift.NewTBinaryProtocolConf(message, binaryProtocolConfig), message}
}

func (p InMemoryProtocol) consumeBytes(size int) ([]byte, error) {
	if size < 0 || size > p.message.Len() {
		return nil, thrift.NewTProtocolException(fmt.Errorf("value size is %d bytes, but only %d bytes remain in the message", size, p.message.Len()))
	}
	return p.message.Next(size)[:size:size], nil
}

func (p InMemoryProtocol) ReadFieldBegin(context.Context) (name string, kind thrift.TType, id int16, err error) {
	typeByte, err := p.consumeBytes(1)
	if err != nil || typeByte[0] == thrift.STOP {
		return "", thrift.STOP, 0, err
	}
	encoded, err := p.consumeBytes(2)
	if err != nil {
		return "", thrift.STOP, 0, err
	}
	return "", thrift.TType(typeByte[0]), int16(binary.BigEndian.Uint16(encoded)), nil
}

func (p InMemoryProtocol) ReadI32(context.Context) (int32, error) {
	encoded, err := p.consumeBytes(4)
	if err != nil {
		return 0, err
	}
	return int32(binary.BigEndian.Uint32(encoded)), nil
}

func (p InMemoryProtocol) ReadBinary(ctx context.Context) ([]byte, error) {
	size, err := p.ReadI32(ctx)
	if err != nil {
		return nil, err
	}
	return p.consumeBytes(int(size))
}

func (p InMemoryProtocol) ReadString(ctx context.Context) (string, error) {
	text, err := p.ReadBinary(ctx)
	return string(text), err
}

var messageBufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// MessageBuffer encodes one message in the binary protocol. It acquires a pooled buffer only in WriteMessageBegin, so a
// waiting long poll retains none.
type MessageBuffer struct {
	*thrift.TBinaryProtocol
	memory thrift.TMemoryBuffer
}

// NewMessageBuffer returns an empty buffer. The caller must call Release.
func NewMessageBuffer() *MessageBuffer {
	b := &MessageBuffer{}
	b.TBinaryProtocol = thrift.NewTBinaryProtocolConf(&b.memory, binaryProtocolConfig)
	return b
}

// WriteMessageBegin implements thrift.TProtocol. It discards any previous message.
func (b *MessageBuffer) WriteMessageBegin(ctx context.Context, name string, kind thrift.TMessageType, sequence int32) error {
	b.Release()
	b.memory.Buffer = messageBufferPool.Get().(*bytes.Buffer)
	return b.TBinaryProtocol.WriteMessageBegin(ctx, name, kind, sequence)
}

// Bytes returns the encoded message, which is valid until Release.
func (b *MessageBuffer) Bytes() []byte {
	if b.memory.Buffer == nil {
		return nil
	}
	return b.memory.Bytes()
}

// Release returns the buffer to messageBufferPool.
func (b *MessageBuffer) Release() {
	if buffer := b.memory.Buffer; buffer != nil {
		buffer.Reset()
		messageBufferPool.Put(buffer)
		b.memory.Buffer = nil
	}
}
