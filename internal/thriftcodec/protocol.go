package thriftcodec

import (
	"bytes"
	"context"

	"github.com/apache/thrift/lib/go/thrift"
)

var binaryProtocolConfig = &thrift.TConfiguration{}

// WriteStruct encodes value with its generated Write method.
func (e *Encoder) WriteStruct(value thrift.TStruct) {
	memory := &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(e.buf)}
	// Generated code fails only if the transport does, or on a union, which no Corona dialect has.
	_ = value.Write(context.Background(), thrift.NewTBinaryProtocolConf(memory, binaryProtocolConfig))
	e.buf = memory.Bytes()
}

// ReadStruct decodes value with its generated Read method, and returns the first error.
func (d *Decoder) ReadStruct(value thrift.TStruct) error {
	protocol := limitedProtocol{thrift.NewTBinaryProtocolConf(decoderTransport{decoder: d}, binaryProtocolConfig), d}
	if err := value.Read(context.Background(), protocol); err != nil {
		d.setError(err)
	}
	return d.err
}

// decoderTransport supports the library's reads of fixed-size values, which call only Read.
type decoderTransport struct {
	thrift.TTransport
	decoder *Decoder
}

func (t decoderTransport) Read(p []byte) (int, error) {
	if !t.decoder.hasBytes(len(p)) {
		return 0, t.decoder.err
	}
	t.decoder.pos += copy(p, t.decoder.buf[t.decoder.pos:])
	return len(p), nil
}

// limitedProtocol reads length-prefixed values through the Decoder, because generated code does not validate lengths.
type limitedProtocol struct {
	*thrift.TBinaryProtocol
	decoder *Decoder
}

func (p limitedProtocol) ReadMapBegin(context.Context) (key, value thrift.TType, n int, err error) {
	key, value, n = p.decoder.readAnyMapHeader()
	return key, value, n, p.decoder.err
}

func (p limitedProtocol) ReadListBegin(context.Context) (element thrift.TType, n int, err error) {
	element, n = p.decoder.readAnyListHeader()
	return element, n, p.decoder.err
}

func (p limitedProtocol) ReadSetBegin(ctx context.Context) (thrift.TType, int, error) {
	return p.ReadListBegin(ctx)
}

func (p limitedProtocol) ReadString(context.Context) (string, error) {
	text := p.decoder.ReadText()
	return text, p.decoder.err
}

func (p limitedProtocol) ReadBinary(context.Context) ([]byte, error) {
	data := bytes.Clone(p.decoder.readBytes())
	return data, p.decoder.err
}

func (p limitedProtocol) Skip(_ context.Context, kind thrift.TType) error {
	p.decoder.skipValue(kind, MaxDepth)
	return p.decoder.err
}
