// Bench measures volkit beside bare gRPC, beside the least that a crash-safe caller must add to that, and beside Swarm's node volume manager.
//
//	go run -C bench .
//
// One driver, in a process of its own, serves them all. State is on a real disk and really synced.
// The rivals of each row take turns, and the table gives medians with their quartiles.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"runtime/pprof"

	"golang.org/x/sys/unix"

	"github.com/volkit/volkit/mount/mounttest"
)

type options struct {
	dir, only, profile string
	rounds             int
	noSwarm            bool
	// shrink divides every count, for a run that only shows that all works.
	shrink int
}

func main() {
	log.SetFlags(0)
	serveIfDriver()
	var o options
	flag.StringVar(&o.dir, "dir", "/var/tmp", "a `directory` on a real disk")
	flag.StringVar(&o.only, "only", "", "run the works that match this `regexp`")
	flag.StringVar(&o.profile, "cpuprofile", "", "write a CPU profile to `file`")
	flag.IntVar(&o.rounds, "rounds", 9, "rounds of each large work; small ones get more")
	flag.IntVar(&o.shrink, "shrink", 1, "divide every count by this")
	flag.BoolVar(&o.noSwarm, "no-swarm", false, "leave out Swarm, which takes most of the time")
	flag.Parse()
	if err := mounttest.Isolate(); err != nil {
		log.Fatal(err)
	}
	if err := run(o, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(o options, out io.Writer) (err error) {
	only, err := regexp.Compile(o.only)
	if err != nil || o.rounds < 1 || o.shrink < 1 {
		return errors.Join(err, errors.New("-only takes a regexp, and -rounds and -shrink a positive number"))
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(o.dir, &fs); err != nil {
		return fmt.Errorf("-dir %s: %w", o.dir, err)
	} else if fs.Type == unix.TMPFS_MAGIC && o.shrink == 1 {
		return fmt.Errorf("%s is in memory, where a sync is free: give -dir on a disk", o.dir)
	}
	defer func() {
		if v := recover(); v != nil {
			failed, ok := v.(failure)
			if !ok {
				panic(v)
			}
			err = failed.error
		}
	}()
	b := newBench(o, out)
	defer b.close()
	if o.profile != "" {
		f := must(os.Create(o.profile))
		check(pprof.StartCPUProfile(f))
		defer func() { pprof.StopCPUProfile(); check(f.Close()) }()
	}
	fmt.Fprintln(out, "| Work | volkit | Beside | Ratio | Target | |\n|---|---|---|---|---|---|")
	for _, w := range works {
		if only.MatchString(w.name) {
			w.run(b, w.name)
		}
	}
	return nil
}

// failure ends a run. No figure means anything after one, so it is thrown rather than returned.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
