package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volkit/volkit/volume"
)

// progress shows, from the first second on, that work goes on: in place on a terminal, else a line every ten seconds.
// Only its own goroutine writes, so a screen that blocks holds up neither a copy nor its thaw.
type progress struct {
	screen      *screen
	what        string
	interrupted context.Context

	copied atomic.Pointer[volume.Progress]
	// advice is the first that a copy gave. The writer says it once, or else stop does.
	advice   atomic.Pointer[string]
	advised  bool
	overtime chan struct{}
	done     chan struct{}
	writer   sync.WaitGroup
}

func (s *screen) progress(interrupted context.Context, what string) *progress {
	p := &progress{screen: s, what: what, interrupted: interrupted, overtime: make(chan struct{}, 1), done: make(chan struct{})}
	p.copied.Store(&volume.Progress{})
	p.writer.Go(p.write)
	return p
}

func (p *progress) setCopied(copied volume.Progress) {
	p.copied.Store(&copied)
	if copied.Advice != "" {
		p.advice.CompareAndSwap(nil, &copied.Advice)
	}
}

func (p *progress) writeAdvice() {
	if advice := p.advice.Load(); advice != nil && !p.advised {
		p.screen.linef("volkit: %s: %s", p.what, *advice)
		p.advised = true
	}
}

// announceOvertime says that the command stays past its timeout.
func (p *progress) announceOvertime() {
	select {
	case p.overtime <- struct{}{}:
	default:
	}
}

func (p *progress) stop() {
	close(p.done)
	p.writer.Wait()
	if len(p.overtime) > 0 {
		p.writeOvertime()
	}
	p.writeAdvice()
	p.screen.raw("")
}

func (p *progress) write() {
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	for seconds := 0; ; {
		select {
		case <-p.done:
			return
		case <-p.overtime:
			p.writeOvertime()
		case <-ticks.C:
			seconds++
			p.writeAdvice()
			if p.screen.terminal {
				p.screen.put(p.line(seconds), true)
			} else if seconds%10 == 1 {
				p.screen.linef("%s", p.line(seconds))
			}
		}
	}
}

func (p *progress) writeOvertime() {
	p.screen.linef("volkit: %s: --timeout has run out; staying until the copy ends, as it would be lost. Interrupt to cancel it.", p.what)
}

func (p *progress) line(seconds int) string {
	if p.interrupted.Err() != nil {
		return fmt.Sprintf("volkit: %s: cleaning up (%ds); interrupt again to leave that for later", p.what, seconds)
	}
	line := fmt.Sprintf("volkit: %s: working (%ds)", p.what, seconds)
	switch copied := p.copied.Load(); {
	case copied.Total == 0 && copied.Done > 0:
		line += ": copied " + size(copied.Done)
	case copied.Total > 0:
		percent := int(100 * float64(copied.Done) / float64(copied.Total))
		line += fmt.Sprintf(": copied %s of %s (%d%%)", size(copied.Done), size(copied.Total), percent)
	}
	return line
}
