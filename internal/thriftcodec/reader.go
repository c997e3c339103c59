package thriftcodec

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/thrift/lib/go/thrift"
)

const (
	// baseBufferBytes is the buffer size of an idle connection. Heartbeats and short lists fit in it.
	baseBufferBytes = 1 << 10
	// maxPreallocatedBytes limits a buffer that is sized from a declared length. Larger buffers double as data arrives.
	maxPreallocatedBytes = 128 << 10
	// maxPooledBufferBytes is the largest buffer that is reused. Larger ones may use only half of a Budget, so that they
	// cannot starve small calls.
	maxPooledBufferBytes = 1 << 20
)

var errOverBudget = errors.New("the memory budget for concurrent large messages is exhausted; retry later")

// Budget bounds the total memory that Readers use for messages above baseBufferBytes.
type Budget struct {
	Bytes int64
	// ReadTimeout bounds the time to receive such a message.
	ReadTimeout time.Duration

	usedBytes atomic.Int64
}

func (b *Budget) UsedBytes() int64 { return b.usedBytes.Load() }

func (b *Budget) reserveBytes(size int) bool {
	limit := b.Bytes
	if size > maxPooledBufferBytes {
		limit /= 2
	}
	if b.usedBytes.Add(int64(size)) > limit {
		b.usedBytes.Add(-int64(size))
		return false
	}
	return true
}

// readBufferPools is indexed by the base-2 logarithm of the buffer size, rounded up.
var readBufferPools [bits.UintSize]sync.Pool

// Reader splits a connection's byte stream into framed or unframed messages.
type Reader struct {
	conn            net.Conn
	maxMessageBytes int
	budget          *Budget

	buf           []byte // baseBuffer or *pooledBuffer
	start, end    int    // the range of buf that is received and not yet consumed
	returnedBytes int    // the size, with frame header, of the last result of ReadMessage
	baseBuffer    []byte
	pooledBuffer  *[]byte
	hasDeadline   bool // conn has a read deadline
}

// NewReader reads messages of up to limit bytes. If budget is not nil, the Reader controls the read deadline of conn.
func NewReader(conn net.Conn, limit int, budget *Budget) *Reader {
	baseBuffer := make([]byte, baseBufferBytes)
	return &Reader{conn: conn, maxMessageBytes: limit, budget: budget, buf: baseBuffer, baseBuffer: baseBuffer}
}

// RejectedMessageError reports an invalid message whose Header was decoded, so that an exception can be sent in reply.
type RejectedMessageError struct {
	Header Header
	Cause  error
}

func (e *RejectedMessageError) Error() string { return e.Cause.Error() }
func (e *RejectedMessageError) Unwrap() error { return e.Cause }

// ReadMessage returns the next message without its frame header. The message is valid until the next call. After an error
// the stream position is unknown, so the connection must be closed. The error is io.EOF if the peer disconnected between
// messages.
func (r *Reader) ReadMessage() (message []byte, framed bool, err error) {
	r.ConsumeMessage()
	received, err := r.fillBuffer(1)
	if err != nil {
		return nil, false, err
	}
	framed = received[0] != thrift.VERSION_1>>24
	decoder := Decoder{buf: received, source: r}
	frameBytes := 0
	if framed {
		frameBytes = frameHeaderBytes
		r.awaitFrame(&decoder)
	} else {
		// An unframed message has no length prefix, so its end is found by skipping every value.
		decoder.readVersion()
		decoder.readBytes()
		decoder.ReadInt32()
		decoder.SkipField(Struct)
	}
	if decoder.err == nil && decoder.pos-frameBytes > r.maxMessageBytes {
		decoder.setError(r.newTooLongError())
	}
	if decoder.err != nil {
		return nil, framed, r.wrapReadError(frameBytes, decoder.err)
	}
	if r.hasDeadline {
		r.hasDeadline = false
		err = r.conn.SetReadDeadline(time.Time{})
	}
	r.returnedBytes = decoder.pos
	return decoder.buf[frameBytes:decoder.pos], framed, err
}

func (r *Reader) awaitFrame(decoder *Decoder) {
	size := int(decoder.ReadInt32())
	if size < 4 {
		decoder.setError(errNotThrift)
	}
	decoder.readVersion()
	if size > r.maxMessageBytes {
		decoder.readBytes() // receives the rest of the header for the RejectedMessageError
		decoder.ReadInt32()
		decoder.setError(r.newTooLongError())
	}
	if decoder.err == nil && decoder.hasBytes(size-4) {
		decoder.pos += size - 4
	}
}

func (r *Reader) newTooLongError() error {
	return fmt.Errorf("the message is longer than the limit of %d bytes", r.maxMessageBytes)
}

func (r *Reader) wrapReadError(frameBytes int, cause error) error {
	if errors.Is(cause, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	d := Decoder{buf: r.buf[min(r.start+frameBytes, r.end):r.end]}
	if header := d.ReadHeader(); d.err == nil {
		return &RejectedMessageError{Header: header, Cause: cause}
	}
	return cause
}

// ConsumeMessage discards the last result of ReadMessage, and releases pooledBuffer if the unread bytes fit in baseBuffer.
func (r *Reader) ConsumeMessage() {
	r.start += r.returnedBytes
	r.returnedBytes = 0
	if r.start == r.end {
		r.start, r.end = 0, 0
	}
	if r.pooledBuffer != nil && r.end-r.start <= len(r.baseBuffer) {
		r.switchBuffer(r.baseBuffer, nil)
	}
}

// Release releases pooledBuffer. The Reader must not be used again.
func (r *Reader) Release() {
	r.start, r.returnedBytes = r.end, 0
	r.ConsumeMessage()
}

// fillBuffer reads until at least n bytes of the current message are buffered, and returns all unconsumed bytes.
func (r *Reader) fillBuffer(n int) ([]byte, error) {
	if n > r.maxMessageBytes+frameHeaderBytes {
		return nil, r.newTooLongError()
	}
	for r.end-r.start < n {
		if r.end == len(r.buf) {
			if err := r.growBuffer(n); err != nil {
				return nil, err
			}
		}
		if r.pooledBuffer != nil && r.budget != nil && !r.hasDeadline {
			r.hasDeadline = true
			if err := r.conn.SetReadDeadline(time.Now().Add(r.budget.ReadTimeout)); err != nil {
				return nil, err
			}
		}
		byteCount, err := r.conn.Read(r.buf[r.end:])
		r.end += byteCount
		if err != nil && byteCount == 0 {
			return nil, err
		}
	}
	return r.buf[r.start:r.end], nil
}

func (r *Reader) growBuffer(requiredBytes int) error {
	if r.start > 0 {
		r.start, r.end = 0, copy(r.buf, r.buf[r.start:r.end])
		return nil
	}
	sizeClass := bits.Len(uint(max(2*len(r.buf), min(requiredBytes, maxPreallocatedBytes)) - 1))
	size := min(1<<sizeClass, max(r.maxMessageBytes+frameHeaderBytes, maxPooledBufferBytes))
	if r.budget != nil && !r.budget.reserveBytes(size) {
		return errOverBudget
	}
	pooledBuffer, ok := readBufferPools[sizeClass].Get().(*[]byte)
	if !ok || len(*pooledBuffer) != size {
		pooledBuffer = new(make([]byte, size))
	}
	r.switchBuffer(*pooledBuffer, pooledBuffer)
	return nil
}

func (r *Reader) switchBuffer(buf []byte, pooledBuffer *[]byte) {
	r.start, r.end = 0, copy(buf, r.buf[r.start:r.end])
	if size := len(r.buf); r.pooledBuffer != nil {
		if r.budget != nil {
			r.budget.usedBytes.Add(-int64(size))
		}
		if size <= maxPooledBufferBytes {
			readBufferPools[bits.Len(uint(size-1))].Put(r.pooledBuffer)
		}
	}
	r.buf, r.pooledBuffer = buf, pooledBuffer
}
