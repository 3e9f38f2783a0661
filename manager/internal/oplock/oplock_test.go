package oplock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/manager/internal/oplock"
	"github.com/volkit/volkit/volume"
)

func hold(t *testing.T, l *oplock.Lock, claim oplock.Claim) *oplock.Owner {
	owner := oplock.NewOwner(t.Context())
	require.NoError(t, owner.Lock(t.Context(), l, claim))
	return owner
}

// queue starts a waiter, and returns once it waits or has its answer.
func queue(ctx context.Context, l *oplock.Lock) (*oplock.Owner, <-chan error) {
	owner, answer := oplock.NewOwner(context.Background()), make(chan error, 1)
	go func() { answer <- owner.Lock(ctx, l, oplock.Claim{}) }()
	synctest.Wait()
	return owner, answer
}

func TestWaitersAreServedInOrderAndMayLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l oplock.Lock
		first := hold(t, &l, oplock.Claim{})
		ctx, leave := context.WithCancel(t.Context())
		_, impatient := queue(ctx, &l)
		second, secondAnswer := queue(t.Context(), &l)
		third, thirdAnswer := queue(t.Context(), &l)
		leave()
		assert.ErrorIs(t, <-impatient, volume.ErrPending)

		first.Unlock(&l)
		require.NoError(t, <-secondAnswer)
		synctest.Wait()
		assert.Empty(t, thirdAnswer)
		second.Unlock(&l)
		require.NoError(t, <-thirdAnswer)
		third.Unlock(&l)
		assert.False(t, l.Held())
	})
}

func TestAStallSendsAwayTheWaitersOfEveryLockHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a, b oplock.Lock
		owner := hold(t, &a, oplock.Claim{})
		require.NoError(t, owner.Lock(t.Context(), &b, oplock.Claim{}))
		_, early := queue(t.Context(), &a)
		resume := owner.Stall()
		<-owner.Stalled()
		_, late := queue(t.Context(), &b)
		assert.ErrorIs(t, <-early, oplock.ErrStalled)
		assert.ErrorIs(t, <-late, oplock.ErrStalled)

		resume()
		_, after := queue(t.Context(), &a)
		owner.Unlock(&a)
		assert.NoError(t, <-after)
	})
}

func TestInterruptSparesHigherPrioritiesAndFreesNothing(t *testing.T) {
	for priority, cancelled := range map[oplock.Priority]bool{oplock.Low: true, oplock.Normal: true, oplock.Forced: false} {
		var l oplock.Lock
		owner := hold(t, &l, oplock.Claim{Priority: priority})
		l.Interrupt(oplock.Normal)
		assert.Equal(t, cancelled, owner.Context().Err() != nil)
		assert.True(t, l.Held())
	}
}

func TestAnOwnerYieldsOnlyToAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l oplock.Lock
		owner := hold(t, &l, oplock.Claim{YieldAfter: time.Second})
		time.Sleep(time.Hour)
		require.NoError(t, owner.Context().Err())
		_, answer := queue(t.Context(), &l)
		start := time.Now()
		<-owner.Context().Done()
		assert.Equal(t, time.Second, time.Since(start))
		owner.Unlock(&l)
		assert.NoError(t, <-answer)
	})
}

func TestAnOwnerNeedNotYieldOnceItsWaiterHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l oplock.Lock
		owner := hold(t, &l, oplock.Claim{YieldAfter: time.Second})
		ctx, leave := context.WithCancel(t.Context())
		_, answer := queue(ctx, &l)
		leave()
		require.Error(t, <-answer)
		time.Sleep(time.Hour)
		assert.NoError(t, owner.Context().Err())
	})
}
