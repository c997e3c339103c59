package thriftcodec

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
)

// requestBufferPool shares encoding buffers, so that an idle connection retains none.
var requestBufferPool = sync.Pool{New: func() any { return new([]byte) }}

// Client implements thrift.TClient on one connection. It sends one call at a time, each in a single write. Close it after
// any error other than a thrift.TApplicationException.
type Client struct {
	conn     net.Conn
	reader   *Reader
	framed   bool
	sequence int32
	decoder  Decoder
	encoder  Encoder
}

// NewClient returns a Client that owns conn and accepts replies of up to limit bytes.
func NewClient(conn net.Conn, framed bool, limit int) *Client {
	return &Client{conn: conn, reader: NewReader(conn, limit, nil), framed: framed}
}

// Close closes the connection, which fails the call in flight.
func (c *Client) Close() error { return c.conn.Close() }

// Call sends args and decodes the reply into result. Cancelling ctx closes the connection.
func (c *Client) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	err := c.RoundTrip(time.Time{}, method, func(e *Encoder) { e.WriteStruct(args) }, func(d *Decoder) { _ = d.ReadStruct(result) })
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return thrift.ResponseMeta{}, err
}

// RoundTrip performs one call. args writes the argument fields and their Stop. result, if not nil, reads the result
// struct.
func (c *Client) RoundTrip(deadline time.Time, method string, args func(*Encoder), result func(*Decoder)) error {
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	c.sequence++
	if err := c.sendCall(method, args); err != nil {
		return err
	}
	message, _, err := c.reader.ReadMessage()
	if err != nil {
		return err
	}
	c.decoder.Reset(message)
	err = c.readReply(method, result)
	c.decoder.Reset(nil)
	c.reader.ConsumeMessage()
	return err
}

func (c *Client) sendCall(method string, args func(*Encoder)) error {
	buf := requestBufferPool.Get().(*[]byte)
	c.encoder.BeginMessage((*buf)[:0], Header{Method: method, Kind: thrift.CALL, Seq: c.sequence}, c.framed)
	args(&c.encoder)
	*buf = c.encoder.EndMessage()
	_, err := c.conn.Write(*buf)
	if cap(*buf) <= maxPooledBufferBytes {
		requestBufferPool.Put(buf)
	}
	return err
}

func (c *Client) readReply(method string, result func(*Decoder)) error {
	kind, name, sequence := c.decoder.readVersion(), c.decoder.readBytes(), c.decoder.ReadInt32()
	switch {
	case string(name) != method || sequence != c.sequence || kind != thrift.REPLY && kind != thrift.EXCEPTION:
		return fmt.Errorf("reply has method %.40q, sequence number %d and message type %d; expected a reply to %s with sequence number %d", name, sequence, kind, method, c.sequence)
	case kind == thrift.EXCEPTION:
		exception := thrift.NewTApplicationException(thrift.UNKNOWN_APPLICATION_EXCEPTION, "")
		if err := c.decoder.ReadStruct(exception); err != nil {
			return err
		}
		return exception
	case result != nil:
		result(&c.decoder)
	}
	return c.decoder.Err()
}
