// Package e2e contains black-box tests that use corona's sockets and processes.
package e2e

import (
	"testing"

	"go.uber.org/goleak"

	"corona/internal/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(testutil.Main{M: m}) }
