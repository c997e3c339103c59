package forwarding

import (
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCoalescedWritesArriveInOrder(t *testing.T) {
	local, remote := net.Pipe()
	defer local.Close()
	random, expected := rand.NewChaCha8([32]byte{1}), make([]byte, 4*maxPendingBytes)
	_, _ = random.Read(expected)
	go func() {
		conn := newCoalescingConn(local)
		for remaining := expected; len(remaining) > 0; {
			byteCount, _ := conn.Write(remaining[:min(len(remaining), int(1+random.Uint64()%5000))])
			remaining = remaining[byteCount:]
		}
	}()
	actual := make([]byte, len(expected))
	_, err := io.ReadFull(remote, actual)
	require.NoError(t, err)
	require.Equal(t, expected, actual)
}

func TestWriteErrorUnblocksWritersAndClosesConnection(t *testing.T) {
	local, remote := net.Pipe()
	conn, writtenBytes := newCoalescingConn(local), 0
	go func() {
		_, _ = remote.Read(make([]byte, 1))
		_ = remote.Close()
	}()
	for err := error(nil); err == nil; writtenBytes += maxPendingBytes / 4 {
		_, err = conn.Write(make([]byte, maxPendingBytes/4))
	}
	require.LessOrEqual(t, writtenBytes, 3*maxPendingBytes)
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.ErrClosedPipe)
}
