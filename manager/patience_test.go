package manager

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEveryLookGetsTheWholeProbeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 16 * time.Second
		m := &Manager{cfg: Config{ProbeTimeout: timeout}}
		m.ctx, m.cancel = context.WithCancel(t.Context())
		distinct := map[context.Context]bool{}
		for range 200 {
			time.Sleep(100 * time.Millisecond) // of the bubble's clock
			ctx := m.patience()
			end, _ := ctx.Deadline()
			require.WithinRange(t, end, time.Now().Add(timeout), time.Now().Add(timeout+time.Second))
			require.NoError(t, ctx.Err())
			distinct[ctx] = true
		}
		require.Len(t, distinct, 20)
		m.cancel()
		require.Error(t, m.patience().Err())
	})
}
