package mount

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHelperThatRunsOutOfRoomGivesTheErrno(t *testing.T) {
	disk, err := os.Open("/dev/full")
	require.NoError(t, err)
	defer closeFile(disk)
	dd := helper{"dd", "coreutils"}

	_, err = dd.run(t.Context(), disk, "if=/dev/zero", "of="+helperDisk, "count=1")
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.Equal(t, 1, exitStatus(err))

	_, err = dd.run(t.Context(), disk, "nonsense")
	require.Error(t, err)
	assert.NotErrorIs(t, err, syscall.ENOSPC)
}
