package process

import (
	"crypto/rand"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProcessIsGoneOnceItHasEnded(t *testing.T) {
	variable := "MARK=" + rand.Text()
	cmd := exec.CommandContext(t.Context(), "cat")
	cmd.Env = []string{variable}
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	id, err := Identify(cmd.Process.Pid)
	require.NoError(t, err)
	assert.False(t, id.Gone())
	assert.True(t, id.mayBe(id.PID))
	require.Eventually(t, func() bool { return !NoneHas(variable) }, time.Minute, time.Millisecond)

	require.NoError(t, stdin.Close())
	require.Eventually(t, id.Gone, time.Minute, time.Millisecond, "nobody has waited for it")
	require.NoError(t, cmd.Wait())
	assert.True(t, id.Gone())
	assert.True(t, NoneHas(variable))
}

func TestAnotherProcessOfTheSameNumberDoesNotCount(t *testing.T) {
	own, err := Identify(os.Getpid())
	require.NoError(t, err)
	earlier := own
	earlier.Start = "0"
	assert.True(t, earlier.Gone())
	beforeReboot := own
	beforeReboot.Boot = "other"
	assert.True(t, beforeReboot.Gone())
	contained := own
	contained.Namespace = "pid:[1]"
	assert.Equal(t, own.Namespace == hostNamespace, contained.Gone(), "only the host sees every namespace")
}
