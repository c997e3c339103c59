package client

import (
	"bytes"
	"context"
	"net/http"

	"github.com/apache/thrift/lib/go/thrift"

	"corona/gen-go/tokens"
	"corona/internal/auth"
	"corona/internal/thriftcodec"
)

// NewThriftClient returns the transport for a generated client of the service at path. The transport is safe for
// concurrent use. A generated client is not, because it stores the last response's metadata.
func (c *Conn) NewThriftClient(path string) thrift.TClient { return thriftTransport{c, path} }

type thriftTransport struct {
	conn *Conn
	path string
}

var thriftHeader = http.Header{"Content-Type": {auth.ThriftContentType}}

func (t thriftTransport) Call(ctx context.Context, method string, args, result thrift.TStruct) (thrift.ResponseMeta, error) {
	const sequence, maxPreallocatedBytes = 1, 16 << 20
	var codec thrift.TStandardClient
	messageBuffer, reply := thriftcodec.NewMessageBuffer(), thrift.NewTMemoryBuffer()
	if err := codec.Send(ctx, messageBuffer, sequence, method, args); err != nil {
		return thrift.ResponseMeta{}, err
	}
	requestBody := bytes.Clone(messageBuffer.Bytes()) // net/http may read a body after its call has returned
	messageBuffer.Release()
	request := Request{http.MethodPost, t.path, thriftHeader, bytes.NewReader(requestBody), int64(len(requestBody))}
	_, err := t.conn.sendWithRetry(ctx, request, func(response *http.Response) error { //nolint:bodyclose // sendWithRetry closes it.
		reply.Reset()
		reply.Grow(int(min(response.ContentLength, maxPreallocatedBytes)) + bytes.MinRead)
		_, err := reply.ReadFrom(response.Body)
		return err
	})
	if err == nil && result != nil {
		err = codec.Recv(ctx, thriftcodec.NewInMemoryProtocol(reply), sequence, method, result)
	}
	return thrift.ResponseMeta{}, err
}

// Tokens returns a generated client of the token service. The result is not safe for concurrent use.
func (c *Conn) Tokens() tokens.Tokens {
	return tokens.NewTokensClient(c.NewThriftClient(tokens.TOKENS_PATH))
}
