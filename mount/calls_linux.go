package mount

import (
	"context"
	"sync"
)

// calls bounds the work left behind by callers who gave up: one goroutine for each key.
type calls struct {
	mu      sync.Mutex
	running map[callKey]*call
}

type callKey struct {
	class   string
	path    string
	mountID uint64
	device  uint64
}

type call struct {
	question string
	done     chan struct{}
	err      error
}

// run waits until no call with this key is outstanding, then calls fn. It returns when ctx
// ends, while fn keeps the key until it really returns.
//
// A caller who waited for a call with the same non-empty question takes its error and does
// not call fn. Others must ask afresh, as the call may predate a change of their own.
func run[T any](ctx context.Context, c *calls, key callKey, question string, fn func() (T, error)) (T, error) {
	var zero, result T
	mine := &call{question: question, done: make(chan struct{})}
	for {
		if err := ctx.Err(); err != nil {
			return zero, err
		}
		other := c.claim(key, mine)
		if other == nil {
			break
		}
		if other.wait(ctx) && question != "" && other.question == question {
			return zero, other.err
		}
	}
	work := func() {
		defer c.release(key, mine)
		result, mine.err = fn()
	}
	if ctx.Done() == nil {
		work()
		return result, mine.err
	}
	go work()
	if !mine.wait(ctx) {
		return zero, ctx.Err()
	}
	return result, mine.err
}

// claim gives the key to mine, or returns the call that has it.
func (c *calls) claim(key callKey, mine *call) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	if other := c.running[key]; other != nil {
		return other
	}
	if c.running == nil {
		c.running = map[callKey]*call{}
	}
	c.running[key] = mine
	return nil
}

func (c *calls) release(key callKey, mine *call) {
	c.mu.Lock()
	delete(c.running, key)
	c.mu.Unlock()
	close(mine.done)
}

// wait reports whether the call returned before ctx ended.
func (c *call) wait(ctx context.Context) bool {
	select {
	case <-c.done:
		return true
	case <-ctx.Done():
		return false
	}
}
