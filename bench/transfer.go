package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// command builds the volkit command, and returns a function that gives it a root of its own.
func (b *bench) command() func(args ...string) *exec.Cmd {
	binary, root := b.fresh(), b.fresh()
	buildCommand(binary)
	return func(args ...string) *exec.Cmd {
		return exec.Command(binary, append([]string{"--root", root, "--timeout", "0"}, args...)...)
	}
}

func buildCommand(binary string) {
	output(exec.Command("go", "build", "-C", "..", "-buildvcs=false", "-race=false", "-o", binary, "./cmd/volkit"))
}

func output(cmd *exec.Cmd) string {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		check(fmt.Errorf("%q: %w: %s", cmd.Args, err, &stderr))
	}
	return strings.TrimSpace(string(out))
}

// writeFiles makes small files of random bytes, a thousand to a directory.
func writeFiles(dir string, count, size int) {
	data := make([]byte, size)
	random := rand.NewChaCha8([32]byte{})
	for i := range count {
		sub := filepath.Join(dir, strconv.Itoa(i/1000))
		if i%1000 == 0 {
			check(os.Mkdir(sub, 0o750))
		}
		must(random.Read(data))
		check(os.WriteFile(filepath.Join(sub, strconv.Itoa(i)), data, 0o600))
	}
}

// besideTar has GNU tar keep what an export keeps, in a volume that is got and given up for it, and make its result as durable.
func besideTar(fill func(b *bench, dir string)) func(*bench, string) {
	return func(b *bench, name string) {
		volkit := b.command()
		size := fmt.Sprint(b.bytes(3*gib) + 320*mib)
		output(volkit("create", "data", "--size", size))
		fill(b, output(volkit("acquire", "filler", "data")))
		output(volkit("release", "filler"))
		archive := b.fresh()
		timed := func(cmds ...*exec.Cmd) time.Duration {
			b.settle()
			return stopwatch(func() {
				for _, cmd := range cmds {
					output(cmd)
				}
			})
		}
		tar := func(volume string, args ...string) *exec.Cmd {
			return volkit(append([]string{"run", volume, "--", "tar", "--format=posix", "--xattrs", "--xattrs-include=*", "--acls", "--numeric-owner"}, args...)...)
		}
		exports := inTurns(b.rounds, func() time.Duration {
			defer func() { check(os.Remove(archive)) }()
			return timed(volkit("export", "data", archive))
		}, func() time.Duration {
			defer func() { check(os.Remove(archive)) }()
			return timed(tar("data", "--sparse", "-cf", archive, "."), exec.Command("sync", archive))
		})
		b.asFast(name+": export", exports[0], "GNU tar", exports[1], 0.9)

		output(volkit("export", "data", archive))
		imports := inTurns(b.rounds, func() time.Duration {
			defer func() { output(volkit("delete", "copy")) }()
			return timed(volkit("import", "copy", archive))
		}, func() time.Duration {
			defer func() { output(volkit("delete", "copy")) }()
			return timed(volkit("create", "copy", "--size", size), tar("copy", "-xf", archive))
		})
		b.asFast(name+": import", imports[0], "GNU tar", imports[1], 0.9)
		output(volkit("delete", "data"))
		check(os.Remove(archive))
	}
}

// transferMemory pipes an export into an import, of ten times what besideTar moves, and of a sparse file of 1 TiB.
func transferMemory(b *bench, name string) {
	volkit := b.command()
	for _, tree := range []struct {
		what string
		size int64
		fill func(dir string)
	}{
		{"one file of 20 GiB", 22 * gib, func(dir string) { writeData(dir, b.bytes(20*gib)) }},
		{"1,000,000 small files", 8 * gib, func(dir string) { writeFiles(dir, b.count(1_000_000), 1024) }},
		{"1 MiB in a sparse file of 1 TiB", gib, func(dir string) { check(os.Truncate(writeData(dir, mib), 1<<40)) }},
	} {
		output(volkit("create", "data", "--size", fmt.Sprint(b.bytes(tree.size)+320*mib)))
		tree.fill(output(volkit("acquire", "filler", "data")))
		output(volkit("release", "filler"))
		sender, receiver := volkit("export", "data"), volkit("import", "copy")
		from, to, err := os.Pipe()
		check(err)
		sender.Stdout, receiver.Stdin = to, from
		var peaks [2]int64
		took := stopwatch(func() {
			check(errors.Join(sender.Start(), receiver.Start(), from.Close(), to.Close()))
			atOnce(2, []int{0, 1}, func(i int) (err error) {
				peaks[i], err = waitForPeak([]*exec.Cmd{sender, receiver}[i])
				return err
			})
		})
		result := fmt.Sprintf("export %d MiB, import %d MiB; %v", peaks[0]/mib, peaks[1]/mib, took.Round(10*time.Millisecond))
		b.row(name+": "+tree.what, result, "", "", "under 100 MiB", max(peaks[0], peaks[1]) < 100*mib)
		output(volkit("delete", "data"))
		output(volkit("delete", "copy"))
	}
}

// waitForPeak returns the most memory that a command had. Its rusage would count this process's too, which it started as.
func waitForPeak(cmd *exec.Cmd) (peak int64, _ error) {
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kib int64
		_, _ = fmt.Sscan(rest, &kib)
		peak = max(peak, kib<<10)
		select {
		case err := <-ended:
			return peak, err
		case <-time.After(5 * time.Millisecond):
		}
	}
}
