package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/volkit/volkit/internal/enginetest"
)

// dockerRun times the whole command, from a volume that nothing holds until it is released again.
func dockerRun(b *bench, name string) {
	check(enginetest.Missing())
	dir := b.fresh()
	check(os.Mkdir(dir, 0o750))
	buildCommand(filepath.Join(dir, "volkit"))
	host := must(enginetest.Start(dir))
	defer host.Stop()
	check(host.StartAgent(""))
	check(host.StartDocker())
	must(host.Run("docker volume create -d volkit ours; docker volume create theirs"))
	run := func(volume string) func() time.Duration {
		return func() time.Duration {
			return stopwatch(func() {
				must(host.Run("docker run --rm --network none -v " + volume + ":/v " + enginetest.Image + " touch /v/file"))
			})
		}
	}
	s := inTurns(b.count(5*b.rounds), run("ours"), run("theirs"))
	must(host.Run("docker volume rm ours"))
	b.atMost(name, s[0], "a local volume", s[1], 1.2)
}
