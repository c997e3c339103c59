package retry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitDoublesUpToTheMaximumAndEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		backoff := NewBackoff(time.Second, 3*time.Second)
		for _, expectedSeconds := range []float64{1, 2, 3, 3} {
			startedAt := time.Now()
			require.NoError(t, backoff.Wait(ctx))
			require.Equal(t, expectedSeconds, time.Since(startedAt).Seconds())
		}
		require.ErrorIs(t, backoff.Wait(ctx), context.DeadlineExceeded)
	})
}
