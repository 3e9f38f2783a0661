package image

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReflinkWaitsForZFSToCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		committedIn := func(wait time.Duration) func() error {
			at := time.Now().Add(wait)
			return func() error {
				if time.Now().Before(at) {
					return os.NewSyscallError("reflink", syscall.EAGAIN)
				}
				return nil
			}
		}
		require.NoError(t, whenCommitted(t.Context(), committedIn(5*time.Second)))
		require.ErrorIs(t, whenCommitted(t.Context(), committedIn(time.Hour)), errors.ErrUnsupported)
	})
}
