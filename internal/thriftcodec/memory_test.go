package thriftcodec

import (
	"bytes"
	"context"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"corona/gen-go/api"
	"corona/gen-go/common"
)

func newMemoryBuffer(message []byte) *thrift.TMemoryBuffer {
	return &thrift.TMemoryBuffer{Buffer: bytes.NewBuffer(message)}
}

func TestMessageBufferAndInMemoryProtocolMatchLibrary(t *testing.T) {
	ask := rapid.Custom(func(t *rapid.T) *api.Ask {
		return &api.Ask{
			ID: rapid.Int32().Draw(t, "id"), Size: &common.Resources{MemoryMB: rapid.Int64().Draw(t, "memory")},
			Hosts: rapid.SliceOf(rapid.String()).Draw(t, "hosts"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		ctx, sent := context.Background(), &api.AllocateRequest{Session: rapid.String().Draw(t, "session"), Asks: rapid.SliceOf(ask).Draw(t, "asks")}
		var codec thrift.TStandardClient
		reference, buffer := thrift.NewTMemoryBuffer(), NewMessageBuffer()
		defer buffer.Release()
		for _, out := range []thrift.TProtocol{thrift.NewTBinaryProtocolConf(reference, nil), buffer, buffer} {
			require.NoError(t, codec.Send(ctx, out, 1, "allocate", sent))
		}
		require.Equal(t, reference.Bytes(), buffer.Bytes())

		decodeRequest := func(message []byte) (*api.AllocateRequest, error) {
			in, actual := NewInMemoryProtocol(newMemoryBuffer(message)), &api.AllocateRequest{}
			if _, _, _, err := in.ReadMessageBegin(ctx); err != nil {
				return nil, err
			}
			return actual, actual.Read(ctx, in)
		}
		actual, err := decodeRequest(reference.Bytes())
		require.NoError(t, err)
		require.True(t, actual.Equals(sent), "decoded %v", actual)
		_, err = decodeRequest(reference.Bytes()[:rapid.IntRange(0, reference.Len()-1).Draw(t, "truncated size")])
		require.Error(t, err)
	})
}
