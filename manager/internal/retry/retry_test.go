package retry_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/manager/internal/retry"
	"github.com/volkit/volkit/volume"
)

var errLost = errors.New("lost")

func TestBackoffGrowsToACapAndTheThirdFailureIsStuck(t *testing.T) {
	now := time.Now()
	var s *retry.State
	for failures := 1; failures < 100; failures++ {
		s = s.After(retry.Failure{Err: errLost, Time: now})
		most := min(500*time.Millisecond<<min(failures-1, 10), 2*time.Minute)
		assert.WithinRange(t, s.RetryAt(), now.Add(most/2), now.Add(most))
		assert.Equal(t, failures >= 3, s.IsStuck())
	}
}

func TestAPermanentErrorIsStuckAtOnceAndTheCauseStays(t *testing.T) {
	first := &retry.State{Cause: "publish failed"}
	assert.False(t, first.IsBroken())
	next := first.After(retry.Failure{Err: volume.Refuse(errLost)})
	assert.True(t, next.IsStuck())
	assert.True(t, next.IsBroken())
	assert.False(t, next.Repeats(first))
	assert.Equal(t, "lost (after: publish failed)", next.String())
	assert.False(t, next.After(retry.Failure{Err: errLost, NeverStuck: true}).IsStuck())
}
