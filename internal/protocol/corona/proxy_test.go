package corona

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

type fakeProxy struct{ isUnreachable, safeMode atomic.Bool }

func (p *fakeProxy) SetSafeMode(_ context.Context, enabled bool) error {
	if p.isUnreachable.Load() {
		return errors.New("connection refused")
	}
	p.safeMode.Store(enabled)
	return nil
}

type fakeLeader struct{}

func (fakeLeader) IsLeader() bool     { return true }
func (fakeLeader) IsInSafeMode() bool { return false }

func TestFailedProxyUpdateIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := new(fakeProxy)
		synchronizer := NewProxySynchronizer(proxy)
		go synchronizer.Run(t.Context(), fakeLeader{}, zerolog.Nop())
		require.NoError(t, synchronizer.SetSafeMode(t.Context(), true))
		proxy.isUnreachable.Store(true)
		require.Error(t, synchronizer.SetSafeMode(t.Context(), false))
		time.Sleep(time.Minute)
		require.True(t, proxy.safeMode.Load())
		proxy.isUnreachable.Store(false)
		time.Sleep(11 * time.Second)
		require.False(t, proxy.safeMode.Load())
	})
}
